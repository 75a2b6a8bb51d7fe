"""What a tenant's files let through its firewall, in terms that any cloud's rules can be made from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from tenantry.fleet.findings import Finding, warning
from tenantry.fleet.plan import external_services
from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT, UNALLOCATED
from tenantry.fleet.schema.firewall import Opening, Ports
from tenantry.sites.cloud.plan.model import CloudTenant, ProjectTenant
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.hosted import ENDPOINT_PORTS, HOSTED_CONTROL_PLANE

Direction = Literal["in", "out"]

ALL_PORTS = Ports(1, 65535)


@dataclass(frozen=True)
class Allowance:
    direction: Direction
    protocol: str
    # None for ICMP.
    ports: Ports | None
    # The sources of inbound traffic, or the destinations of outbound.
    networks: tuple[IPv4Network, ...]
    reason: str = field(compare=False)


def allowing(
    direction: Direction,
    protocol: str,
    ports: Ports | int | None,
    networks: Iterable[IPv4Network],
    reason: str,
) -> Allowance:
    span = Ports(ports, ports) if isinstance(ports, int) else ports
    return Allowance(direction, protocol, span, tuple(sorted(set(networks))), reason)


def for_admins(tenant: ProjectTenant) -> list[Allowance]:
    admins = tenant.site.admin_networks
    talos = allowing("in", "tcp", TALOS_PORT, admins, "Talos API")
    return [talos] if tenant.is_hosted else [talos, allowing("in", "tcp", API_PORT, admins, "Kubernetes API")]


def to_control_plane(tenant: CloudTenant, endpoint: Iterable[IPv4Network]) -> list[Allowance]:
    """Returns what the nodes need in order to dial their endpoint, if the file limits what goes out."""
    if tenant.spec.firewall.egress is None:
        return []
    if tenant.is_hosted:
        networks = [*endpoint]
        return [allowing("out", "tcp", port, networks, HOSTED_CONTROL_PLANE) for port in ENDPOINT_PORTS]
    return [allowing("out", "tcp", API_PORT, endpoint, "Kubernetes API")]


def hosted_endpoint(known: IPv4Address | None, destinations: Iterable[str]) -> IPv4Address:
    """Returns the `known` address, or else picks it from those of the outbound rules that the files lack.

    A sweep reads only the site, which has no other record of that address. Rules for a second one still show.
    """
    if known:
        return known
    hosts = Counter(each.removesuffix("/32") for each in sorted(destinations) if each.endswith("/32"))
    return IPv4Address(hosts.most_common(1)[0][0]) if hosts else UNALLOCATED


def narrowing_warning(tenant: ProjectTenant) -> Finding:
    """For the run that narrows the API's firewall. Nothing says where the controllers dial from."""
    return warning(
        "firewall-narrowed",
        f"port {API_PORT} admits only `adminNetworks` ({', '.join(map(str, tenant.site.admin_networks))}), "
        "which must hold the addresses from which the management cluster's pods go out",
    )


def open_to_anyone(tenant: CloudTenant) -> Finding:
    """For the audit of a tenant behind NAT whose site's `adminNetworks` are everywhere."""
    exposed = (
        "the Talos API of its workers" if tenant.is_hosted else f"port {TALOS_PORT} of its control plane"
    )
    return warning("firewall-open", f"anyone can reach {exposed}; narrow the site's `adminNetworks`")


def ingress_of(tenant: CloudTenant) -> list[Allowance]:
    return list(_from_openings("in", tenant.spec.firewall.ingress or ()))


def egress_of(tenant: CloudTenant, urls: Mapping[str, str | None]) -> list[Allowance] | None:
    """Returns what the file allows and what a node needs to boot, or None if everything may go out.

    `urls` are the site's own services that a node uses unless it has a proxy, by their fields.
    """
    if (openings := tenant.spec.firewall.egress) is None:
        return None
    return [*_needed_to_boot(tenant, urls), *_from_openings("out", openings)]


def _needed_to_boot(tenant: CloudTenant, urls: Mapping[str, str | None]) -> Iterator[Allowance]:
    settings = tenant.settings
    servers = [*external_services.named_in(settings), *external_services.defaults_left(settings)]
    if not (settings.proxy and settings.proxy.https):
        servers += [external_services.server_at(name, url) for name, url in urls.items() if url]
    for each in servers:
        # A rule cannot match a host name.
        network = IPv4Network(each.address) if each.address else ANYWHERE
        yield allowing("out", each.protocol, each.port, [network], each.field)


def _from_openings(direction: Direction, openings: Iterable[Opening]) -> Iterator[Allowance]:
    for each in openings:
        protocols = [each.protocol] if each.protocol else ["tcp"] if each.ports else ["tcp", "udp", "icmp"]
        for protocol in protocols:
            for ports in [None] if protocol == "icmp" else each.ports or [ALL_PORTS]:
                yield allowing(direction, protocol, ports, each.cidr, "tenant file")
