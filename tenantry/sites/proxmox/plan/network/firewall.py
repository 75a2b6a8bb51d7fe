"""The firewall of a tenant's VMs.

The first rule that matches decides, and what none matches is dropped, IPv6 included. The operator's
exceptions come first, then the isolation, and only then anything that the tenant's file has a say in.
The rules of a further NIC come before all these, and end by dropping everything else on that NIC.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from ipaddress import IPv4Address, IPv4Network
from typing import Any, Self

from tenantry.fleet.plan import external_services
from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT, UNALLOCATED
from tenantry.fleet.schema.firewall import Opening, Ports
from tenantry.fleet.tenant import Tenant
from tenantry.sites.hosted import ENDPOINT_PORTS, HOSTED_CONTROL_PLANE
from tenantry.sites.proxmox.plan.layout import Block, Layout
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network import records
from tenantry.sites.proxmox.plan.network.firewall_rules import (
    ANYWHERE,
    Direction,
    Networks,
    Rule,
    accepting,
    ports,
    span,
    spans,
    without,
    written,
)
from tenantry.sites.proxmox.settings import ProxmoxSettings

# DHCP and neighbour discovery would be let through ahead of every rule.
OPTIONS = {
    "enable": "1",
    "policy_in": "DROP",
    "policy_out": "DROP",
    "macfilter": "1",
    "ipfilter": "1",
    "dhcp": "0",
    "ndp": "0",
    "radv": "0",
}
FIRST_NIC = "net0"
# `audit` recognises two rules by these reasons.
OWN_CLUSTER = "own cluster"
MANAGES_TENANTS = "manages tenants"

_LINK_LOCAL_AND_MULTICAST = (IPv4Network("169.254.0.0/16"), IPv4Network("224.0.0.0/3"))
_APIS = ports(API_PORT, TALOS_PORT)


@dataclass(frozen=True)
class VmFirewall:
    options: Mapping[str, str]
    # The addresses that it may send from, on its first NIC.
    sources: list[str]
    rules: list[dict[str, str]]
    # The same for each further NIC, by its name.
    further_sources: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def source_sets(self) -> dict[str, list[str]]:
        return {FIRST_NIC: self.sources, **self.further_sources}

    def leading_to(self, hosted_address: IPv4Address) -> Self:
        """Returns the firewall with the address of a hosted control plane in place of its placeholder."""
        before, after = (
            [*_to_hosted_control_plane(each).for_proxmox(), *_rest_of_endpoint(each).for_proxmox()]
            for each in (UNALLOCATED, hosted_address)
        )
        return replace(
            self, rules=[after[before.index(rule)] if rule in before else rule for rule in self.rules]
        )

    def inputs(self) -> dict[str, Any]:
        """Returns the firewall as a stack stores it, which for a VM with one NIC is as it always was."""
        return {name: value for name, value in asdict(self).items() if value or name != "further_sources"}


def is_wanted(tenant: Tenant[ProxmoxSettings]) -> bool:
    """Says whether the site isolates its tenants, or either file has rules for this one."""
    site = tenant.site
    further = (
        site.networks[name].firewall for name in records.networks_in_use(tenant) if name in site.networks
    )
    return site.firewall.isolate or any(
        each.has_rules
        for each in (site.firewall, site.grant(tenant.name).firewall, tenant.spec.firewall, *further)
    )


def hosts_control_planes(tenant: Tenant[ProxmoxSettings]) -> bool:
    management = tenant.fleet.management
    return tenant.site.firewall.management_tenant == tenant.name and bool(management and management.hosting)


def firewall_for_vm(
    site: ProxmoxSettings, layout: Layout, slot: int, networks: Iterable[str], tenant_rules: Iterable[Rule]
) -> VmFirewall:
    """Returns the firewall of the VM in this slot, which has a further NIC on each of `networks`."""
    single = [layout.address(slot), *([layout.vip] if slot in layout.slots(control_plane=True) else [])]
    sources = sorted([*map(str, single), *map(written, span(*layout.load_balancers))])
    nics = {f"net{nic.index}": nic for nic in layout.nics(slot, networks)}
    on_further_nics = [
        replace(rule, nic=key)
        for key, nic in nics.items()
        for rule in further_rules(site, nic.network, layout.networks[nic.network])
    ]
    return VmFirewall(
        OPTIONS,
        sources,
        [each for rule in (*on_further_nics, *tenant_rules) for each in rule.for_proxmox()],
        {key: [str(nic.address)] for key, nic in nics.items()},
    )


def further_rules(site: ProxmoxSettings, name: str, block: Block) -> Iterator[Rule]:
    """Yields the rules of a NIC on a further network. The tenant's file has no say in them.

    Where the network lists none, its subnet is open, unless the tenants are isolated and share the segment.
    """
    openings, reason = site.networks[name].firewall, f"network {name}"
    lists: dict[Direction, list[Opening] | None] = {"in": openings.ingress, "out": openings.egress}
    for direction, listed in lists.items():
        yield Rule(direction, "ACCEPT", OWN_CLUSTER, span(*block.node_addresses))
        yield from accepting(direction, reason, listed)
        if listed is None and (block.has_own_segment or not site.firewall.isolate):
            yield Rule(direction, "ACCEPT", reason, (block.subnet,))
        yield Rule(direction, "DROP", reason, ANYWHERE)


def rules(
    tenant: Tenant[ProxmoxSettings],
    layout: Layout,
    ledgers: Mapping[str, Ledger],
    hosted_address: IPv4Address = UNALLOCATED,
) -> list[Rule]:
    """Returns the rules of the first NIC of all the tenant's VMs, in the order in which they are matched."""
    own = spans(layout.own_spans)
    defaults = {*external_services.named_in(tenant.fleet.defaults)}
    servers = [
        *external_services.named_in(tenant.settings),
        *external_services.defaults_left(tenant.settings),
    ]
    # A tenant could name any host as its proxy, so only what the operator chose passes the isolation.
    trusted = [
        each
        for each in servers
        if each.address
        and (each in defaults or (each.field in ("dns", "ntp") and each.address == layout.gateway))
    ]
    isolates = tenant.site.firewall.isolate
    return [
        Rule("in", "ACCEPT", OWN_CLUSTER, own),
        Rule("out", "ACCEPT", OWN_CLUSTER, own),
        *([_to_hosted_control_plane(hosted_address)] if tenant.is_hosted else ()),
        *_needed_to_boot(trusted),
        *_exceptions(tenant, layout, ledgers),
        *(_isolation(tenant.site, layout) if isolates else ()),
        *([_rest_of_endpoint(hosted_address)] if isolates and tenant.is_hosted else ()),
        *_ingress(tenant, layout),
        *_egress(tenant, [each for each in servers if each not in trusted]),
    ]


def out_of_bounds(site: ProxmoxSettings) -> Networks:
    """Returns the networks that an isolated tenant cannot connect to, itself and the exceptions aside."""
    endpoints = dict.fromkeys(external_services.address_in(host) for host, _ in site.hosts_and_ports)
    hosts = [*site.firewall.blocked, *(IPv4Network(address) for address in endpoints if address)]
    return (
        site.network.cidr,
        *_granted_networks(site),
        *_further_networks(site),
        *hosts,
        *_LINK_LOCAL_AND_MULTICAST,
    )


def neighbours(site: ProxmoxSettings) -> Networks:
    """Returns the networks that an isolated tenant accepts no connection from.

    On a flat LAN only the granted ranges count, because other machines lie between the tenants' blocks.
    """
    network = site.network
    # Ids start at 1, so the first block is no tenant's.
    first = int(network.cidr[0]) + 2 ** (32 - network.prefix)
    has_blocks = network.gateway is None and first < int(network.cidr[-1])
    return (*(span(IPv4Address(first), network.cidr[-1]) if has_blocks else ()), *_granted_networks(site))


def _granted_networks(site: ProxmoxSettings) -> Iterator[IPv4Network]:
    for granted in (grant.network for grant in site.tenants.values()):
        if granted.range and granted.range[0] <= granted.range[1]:
            yield from span(*granted.range)
        elif granted.subnet:
            yield granted.subnet
        if granted.vip:
            yield IPv4Network(granted.vip)
        if granted.load_balancers:
            yield from span(*granted.load_balancers)


def _further_networks(site: ProxmoxSettings) -> Iterator[IPv4Network]:
    """Yields what a router might otherwise let a tenant reach without a grant."""
    yield from (network.cidr for network in site.networks.values())
    for grant in site.tenants.values():
        yield from (granted.subnet for granted in grant.networks.values() if granted.subnet)


def _to_hosted_control_plane(address: IPv4Address) -> Rule:
    return Rule("out", "ACCEPT", HOSTED_CONTROL_PLANE, (IPv4Network(address),), "tcp", ports(*ENDPOINT_PORTS))


def _rest_of_endpoint(address: IPv4Address) -> Rule:
    """With kube-proxy's IPVS mode, a node answers for its own ports at a load balancer's address too."""
    return Rule("out", "DROP", "isolation", (IPv4Network(address),))


def _apis_of(tenant: Tenant[ProxmoxSettings]) -> tuple[Ports, ...]:
    """Returns the ports of the APIs that the tenant's VMs serve."""
    return ports(TALOS_PORT) if tenant.is_hosted else _APIS


def _needed_to_boot(servers: Iterable[external_services.ExternalServer]) -> Iterator[Rule]:
    peers: dict[tuple[str, str, int], list[IPv4Network]] = defaultdict(list)
    for each in servers:
        peers[each.field, each.protocol, each.port] += (
            [IPv4Network(each.address)] if each.address else ANYWHERE
        )
    for (setting, protocol, port), networks in peers.items():
        yield Rule("out", "ACCEPT", f"needed to boot ({setting})", tuple(networks), protocol, ports(port))


def _exceptions(
    tenant: Tenant[ProxmoxSettings], layout: Layout, ledgers: Mapping[str, Ledger]
) -> Iterator[Rule]:
    site, management_tenant = tenant.site, tenant.site.firewall.management_tenant
    yield Rule("in", "ACCEPT", "admins", tuple(site.firewall.admins), "tcp", _apis_of(tenant))
    if management_tenant == tenant.name:
        tenants = (site.network.cidr, *_granted_networks(site))
        yield Rule("out", "ACCEPT", MANAGES_TENANTS, tenants, "tcp", _APIS)
        if hosts_control_planes(tenant):
            # Each tenant's own rules let its VMs out to one of these addresses at most.
            endpoints = span(*layout.load_balancers)
            yield Rule(
                "in", "ACCEPT", "hosts control planes", tenants, "tcp", ports(*ENDPOINT_PORTS), endpoints
            )
        for port, networks in _proxmox_by_port(site).items():
            yield Rule("out", "ACCEPT", MANAGES_TENANTS, networks, "tcp", ports(port))
    elif management_tenant and management_tenant in ledgers:
        # From the site's own record, since the other tenant's file could claim any addresses.
        ledger = ledgers[management_tenant]
        (first, last), gateway = ledger.addresses, records.gateway_of(ledger)
        nodes = without(span(first + 2, last - 1), gateway, gateway)
        yield Rule("in", "ACCEPT", "management cluster", nodes, "tcp", _apis_of(tenant))
    for openings in (site.firewall, site.grant(tenant.name).firewall):
        yield from accepting("in", "fleet.yaml", openings.ingress)
        yield from accepting("out", "fleet.yaml", openings.egress)


def _proxmox_by_port(site: ProxmoxSettings) -> dict[int, Networks]:
    found: dict[int, list[IPv4Network]] = defaultdict(list)
    for host, port in site.hosts_and_ports:
        found[port] += site.controllers.networks_of(host) or ()
    return {port: tuple(dict.fromkeys(networks)) for port, networks in found.items()}


def _isolation(site: ProxmoxSettings, layout: Layout) -> Iterator[Rule]:
    # What comes through a gateway that masquerades has the gateway's address.
    yield Rule("in", "DROP", "isolation", without(neighbours(site), layout.first, layout.last))
    yield Rule("out", "DROP", "isolation", out_of_bounds(site))


def _ingress(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Rule]:
    listed = tenant.spec.firewall.ingress
    if not tenant.site.firewall.admins:
        yield Rule("in", "ACCEPT", "needed to boot (the runner)", ANYWHERE, "tcp", _apis_of(tenant))
    elif listed is None and not tenant.is_hosted:
        yield Rule("in", "ACCEPT", "Kubernetes API", ANYWHERE, "tcp", ports(API_PORT))
    if listed is None:
        yield Rule("in", "ACCEPT", "load balancers", ANYWHERE, own=span(*layout.load_balancers))
    yield from accepting("in", "tenant file", listed)


def _egress(
    tenant: Tenant[ProxmoxSettings], servers: Iterable[external_services.ExternalServer]
) -> Iterator[Rule]:
    if tenant.spec.firewall.egress is None:
        yield Rule("out", "ACCEPT", "everything else", ANYWHERE)
    else:
        yield from _needed_to_boot(servers)
        yield from accepting("out", "tenant file", tenant.spec.firewall.egress)
