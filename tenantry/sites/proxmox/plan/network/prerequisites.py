"""The networks and routes that the operator provides for a site, and for each tenant."""

from collections.abc import Iterator

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.network_settings import DividedNetwork, GrantedBlock
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.layout import Layout, Segment
from tenantry.sites.proxmox.plan.network.records import networks_in_use
from tenantry.sites.proxmox.settings import ProxmoxSettings


def network_paths(site: ProxmoxSettings) -> Iterator[str]:
    """Yields the ACL path of every bridge and zone that a tenant's NIC may be on."""
    yield from map(_usual_path, (site.network, *site.networks.values()))
    for grant in site.tenants.values():
        yield from _granted_paths(site.network, grant.network)
        for name in grant.networks.keys() & site.networks.keys():
            yield from _granted_paths(site.networks[name], grant.networks[name])


def networks(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Prerequisite]:
    site, segment = tenant.site, layout.segment
    path = access.network_path(segment.zone, segment.bridge)
    is_covered = f"{path}/".startswith(f"{_usual_path(site.network)}/")
    yield _network("Network", segment, "", () if is_covered else _grant_commands(segment))
    text = f"Keep DHCP and other machines out of {_own_addresses(layout)}, which the tenant uses."
    yield Prerequisite("Gateway", f"{layout.gateway}, for {layout.subnet}. {text}")
    for name in networks_in_use(tenant):
        block = layout.networks[name]
        first, last = block.node_addresses
        # Until it has its config, Talos asks for a lease on each NIC that cloud-init gave no address.
        text = (
            f" Its nodes take {first}-{last} of {block.subnet}, which needs no gateway. "
            "DHCP there must offer neither those nor a router."
        )
        yield _network(f"Network {name}", block.segment, text, _grant_commands(block.segment))


def routes(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Prerequisite]:
    proxmox = ", ".join(each.removeprefix("https://") for each in tenant.site.endpoints)
    ports = f"port {TALOS_PORT}" if tenant.is_hosted else f"ports {TALOS_PORT} and {API_PORT}"
    yield Prerequisite(
        "Route from the runner", f"to {_own_addresses(layout)} on TCP {ports}, and to {proxmox}."
    )
    if tenant.has_ccm:
        api = "" if tenant.is_hosted else f"to {layout.vip}:{API_PORT} and "
        yield Prerequisite("Route from the management cluster", f"from its pods {api}to {proxmox}.")


def _usual_path(network: DividedNetwork) -> str:
    return access.network_path(network.zone) if network.vnet else access.network_path(None, network.bridge)


def _granted_paths(network: DividedNetwork, granted: GrantedBlock) -> Iterator[str]:
    if granted.vnet or granted.bridge or granted.vlan:
        yield access.network_path(granted.zone, granted.vnet or granted.bridge or network.bridge)


def _grant_commands(segment: Segment) -> tuple[str, ...]:
    right = access.network_right(access.network_path(segment.zone, segment.bridge))
    return (access.grant_command(right, "--groups", access.PROVISIONER_GROUP),)


def _network(title: str, segment: Segment, addresses: str, commands: tuple[str, ...]) -> Prerequisite:
    if segment.zone:
        where = f"{segment} in zone {segment.zone}, applied on each host"
    elif segment.vlan:
        where = f"{segment}, on each host and on the switches between them"
    else:
        where = f"{segment}, on each host"
    mtu = f", with an MTU of at least {segment.mtu}" if segment.mtu else ""
    text = f"{where}{mtu}.{addresses}"
    return Prerequisite(title, f"{text} As root on one host:" if commands else text, commands)


def _own_addresses(layout: Layout) -> str:
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in layout.own_spans)
