"""The rules of the security group on a tenant's ports. Neutron drops what no rule allows, either way."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network
from typing import NamedTuple

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT
from tenantry.fleet.schema.listeners import ListenerPort
from tenantry.sites.cloud.plan.firewall import Allowance, allowing, egress_of, ingress_of, to_control_plane
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.openstack.plan.model import OpenStackTenant
from tenantry.sites.openstack.plan.record import Endpoint
from tenantry.sites.openstack.plan.snapshot import Row

_ANY = "any"
_DIRECTIONS = {"in": "ingress", "out": "egress"}
_PROTOCOL_NUMBERS = {"1": "icmp", "6": "tcp", "17": "udp"}


class Rule(NamedTuple):
    direction: str
    protocol: str
    # Such as 443 or 30000-32767. Empty for all.
    ports: str
    # A network, or in a rule that was added by hand, the id of a group.
    peer: str

    def __str__(self) -> str:
        peer = f"{'from' if self.direction == 'ingress' else 'to'} {self.peer}"
        return " ".join(filter(None, [self.protocol, self.ports, peer]))

    @classmethod
    def parse(cls, text: str) -> "Rule":
        protocol, *ports, way, peer = text.split()
        return cls("ingress" if way == "from" else "egress", protocol, "".join(ports), peer)

    @classmethod
    def of(cls, row: Row) -> "Rule":
        protocol = _PROTOCOL_NUMBERS.get(row["protocol"], row["protocol"]) or _ANY
        peer = row["remote_ip_prefix"] or row["remote_group_id"] or row.get("remote_address_group_id")
        anywhere = str(ANYWHERE) if row["ethertype"] == "IPv4" else "::/0"
        ports = _ports_text(row["port_range_min"], row["port_range_max"])
        return cls(row["direction"], protocol, ports, peer or anywhere)

    @property
    def body(self) -> Row:
        first, _, last = self.ports.partition("-")
        return {
            "direction": self.direction,
            "ethertype": "IPv4",
            "remote_ip_prefix": self.peer,
            **({} if self.protocol == _ANY else {"protocol": self.protocol}),
            **({"port_range_min": int(first), "port_range_max": int(last or first)} if first else {}),
        }


def api_sources(tenant: OpenStackTenant, router: Iterable[str] = ()) -> list[IPv4Network]:
    """Returns who may connect to a load balancer's port 6443. A node comes from its router's addresses."""
    own = [tenant.site.network_of(tenant.name), *map(IPv4Network, router)]
    sources = [*tenant.site.admin_networks, *own, *_opened_to(tenant, "tcp", API_PORT)]
    return [ANYWHERE] if ANYWHERE in sources else sources


def allowances_of(tenant: OpenStackTenant, endpoint: Endpoint, router: Iterable[str] = ()) -> list[Allowance]:
    site, own = tenant.site, [tenant.site.network_of(tenant.name)]
    egress = egress_of(tenant, {"imageFactory": site.image_factory})
    # Behind a VIP, a control-plane node comes from its floating IP, which is made after its port's group.
    to_api = api_sources(tenant, router) if endpoint == "octavia" else [ANYWHERE]
    allowed = [
        # A load balancer that proxies connects from this network too.
        allowing("in", _ANY, None, own, "nodes"),
        allowing("in", "tcp", TALOS_PORT, site.admin_networks, "Talos API"),
        *([] if tenant.is_hosted else [allowing("in", "tcp", API_PORT, to_api, "Kubernetes API")]),
        *ingress_of(tenant),
        allowing("out", _ANY, None, [ANYWHERE] if egress is None else own, "nodes"),
        *(egress or ()),
    ]
    if site.keeps_client_addresses:
        ports = (port for listener in tenant.spec.listeners.values() for port in listener.ports)
        allowed += [
            allowing("in", each.protocol, each.node_port, sources_of(tenant, each), "listener")
            for each in ports
        ]
    return allowed


def sources_of(tenant: OpenStackTenant, port: ListenerPort) -> list[IPv4Network]:
    """Returns who may connect to a listener's port."""
    is_open = tenant.spec.firewall.ingress is None
    return [ANYWHERE] if is_open else _opened_to(tenant, port.protocol, port.port)


def rules_of(
    tenant: OpenStackTenant, endpoint: Endpoint, api_address: str = "", router: Iterable[str] = ()
) -> list[str]:
    """Returns every rule as text, in order. Some lead out to the endpoint, once that has an address."""
    allowed = allowances_of(tenant, endpoint, router)
    if api_address:
        allowed += to_control_plane(tenant, [IPv4Network(api_address)])
    return sorted({*map(str, _rules_for(allowed))})


def rules_in(group: Row) -> list[str]:
    return sorted({str(Rule.of(each)) for each in group["security_group_rules"]})


def _opened_to(tenant: OpenStackTenant, protocol: str, port: int) -> list[IPv4Network]:
    return [
        network
        for each in ingress_of(tenant)
        if each.protocol == protocol and each.ports and each.ports.first <= port <= each.ports.last
        for network in each.networks
    ]


def _rules_for(allowances: Iterable[Allowance]) -> Iterator[Rule]:
    for each in allowances:
        ports = _ports_text(*each.ports) if each.ports else ""
        for network in each.networks:
            yield Rule(_DIRECTIONS[each.direction], each.protocol, ports, str(network))


def _ports_text(first: int | None, last: int | None) -> str:
    # Neutron stores the whole range as none.
    if first is None or (first, last) == (1, 65535):
        return ""
    return str(first) if last in (None, first) else f"{first}-{last}"
