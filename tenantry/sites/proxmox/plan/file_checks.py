"""Checks a Proxmox site and its tenants from the files alone."""

from collections.abc import Iterator
from ipaddress import IPv4Address

from tenantry.fleet.checks import listeners
from tenantry.fleet.findings import Finding, Location, invalid_field
from tenantry.fleet.plan import external_services
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, location_of
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import ADDRESSES, Claim
from tenantry.sites.proxmox.plan.backing import backing_of, stores_of
from tenantry.sites.proxmox.plan.layout import VMIDS_PER_TENANT, Layout, LayoutError, layout_for
from tenantry.sites.proxmox.plan.network import further, isolation
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS

_NEW_ID_REMEDY = "give the newer tenant another id, or change its grant in fleet.yaml"


def check_site(site: ProxmoxSettings, fleet: FleetFile) -> Iterator[Finding]:
    if site.firewall.isolate and not fleet.defaults.dns:
        problem = "the rules must know which name servers to let through"
        yield invalid_field(("firewall", "isolate"), f"{problem}; add `dns: [ADDRESS]` to `defaults`")
    only_named = [host for host, _ in site.hosts_and_ports if not site.controllers.networks_of(host)]
    if site.firewall.management_tenant and only_named:
        problem = f"a rule cannot name the endpoint {only_named[0]}, which this tenant must reach"
        yield invalid_field(
            ("firewall", "managementTenant"),
            f"{problem}; give its addresses as `controllers.proxmoxNetworks`",
        )
    yield from further.check_site(site)


def site_warnings(site: ProxmoxSettings) -> Iterator[tuple[Location, str]]:
    networks = site.controllers.proxmox_networks
    for host, _ in site.hosts_and_ports if networks else ():
        address = site.controllers.address_of(host)
        if address and not any(address in each for each in networks):
            problem = f"the controllers cannot reach the endpoint at {address}"
            yield ("controllers", "proxmoxNetworks"), f"{problem}; add it here"


def check_tenant(tenant: Tenant[ProxmoxSettings]) -> Iterator[Finding]:
    site = tenant.site
    if CONTROL_PLANE in tenant.static_pools:
        yield invalid_field(
            ("controlPlane", "addresses"),
            "the control plane is VMs here; use `count`, or a site of `kind: static`",
        )
        return
    yield from _check_stores(tenant)
    if ungranted := list(further.check_grants(tenant)):
        yield from ungranted
        return
    try:
        layout = layout_for(site, tenant.name, tenant.spec.id)
    except LayoutError as error:
        yield invalid_field(("id",), str(error))
        return
    yield from _check_addresses(tenant, layout)
    yield from further.check_addresses(tenant, layout)
    yield from isolation.check_tenant_file(tenant, layout)
    yield from listeners.check_range(tenant, *layout.load_balancers)
    yield from listeners.check_firewall(tenant, [site.firewall, site.grant(tenant.name).firewall])


def _check_stores(tenant: Tenant[ProxmoxSettings]) -> Iterator[Finding]:
    stores = stores_of(tenant)
    if tenant.has_csi and not stores:
        yield invalid_field(
            ("csi",), f"site {tenant.spec.site} has no `volumes`; add them in fleet.yaml, or set `csi: false`"
        )
    classes: dict[str | None, str] = {}
    for name, settings in stores.items():
        backing = backing_of(settings.definition(tenant.name))
        if (other := classes.setdefault(backing, name)) != name:
            problem = f"the volume classes {other} and {name} would both be {backing}"
            yield invalid_field(("site",), f"{problem}; give each a backing store of its own in fleet.yaml")


def _check_addresses(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Finding]:
    site = tenant.site
    workers = sum(pool != CONTROL_PLANE for pool in tenant.virtual_nodes.values())
    if workers > (room := len(layout.slots(control_plane=False))):
        problem = f"{layout.first}-{layout.last} has room for {room} workers, not {workers}"
        yield invalid_field(("pools",), f"{problem}; ask for fewer, or ask the operator for a larger subnet")
    if (count := len(tenant.virtual_nodes) - workers) > (room := len(layout.slots(control_plane=True))):
        problem = f"the tenant's `vip` and `loadBalancers` leave room for {room} of these nodes, not {count}"
        yield invalid_field(("controlPlane",), f"{problem}; ask the operator to choose other addresses")
    low, high = layout.static_addresses
    for location, address in _static_addresses(tenant):
        if not low <= address <= high:
            yield invalid_field(location, f"this tenant's static machines go in {low}-{high}")
        elif use := layout.reserved_for(address):
            yield invalid_field(location, f"{address} is {use}; choose another in {low}-{high}")
    settings = tenant.settings
    for field, network in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
        if network.overlaps(layout.subnet):
            yield invalid_field(
                (field,), f"{network} overlaps the nodes' network {layout.subnet}; set another range"
            )
    operator_servers = {
        each.address: f"the {each.field} server" for each in external_services.named_in(tenant.fleet.defaults)
    }
    endpoints = {external_services.address_in(host): "Proxmox" for host, _ in site.hosts_and_ports}
    for taken, what in (operator_servers | endpoints).items():
        if taken and layout.owns(taken):
            first, last = next(
                span
                for span in (*layout.chosen_spans, (layout.first, layout.last))
                if span[0] <= taken <= span[1]
            )
            problem = f"{first}-{last} holds {taken}, which is {what}"
            yield invalid_field(("id",), f"{problem}; {layout.how_to_avoid(taken)}")


def claims(tenant: Tenant[ProxmoxSettings]) -> Iterator[Claim]:
    """Yields the id, VMIDs, addresses, segment and backing store that no other tenant may have."""
    site = tenant.site
    yield Claim(
        f"{tenant.spec.site} id {tenant.spec.id}", f"id {tenant.spec.id}", ("id",), remedy=_NEW_ID_REMEDY
    )
    try:
        layout = layout_for(site, tenant.name, tenant.spec.id)
    except LayoutError:
        return
    first, last = layout.first_vmid, layout.first_vmid + VMIDS_PER_TENANT - 1
    # Two sites that have any endpoint in common are one Proxmox cluster.
    for endpoint in site.endpoints:
        yield Claim(f"{endpoint} VMIDs", f"VMIDs {first}-{last}", ("id",), first, last, _NEW_ID_REMEDY)
    yield from _network_claims(site, layout)
    yield from further.claims(tenant, layout)
    for location, address in _static_addresses(tenant):
        if not layout.first <= address <= layout.last:
            yield Claim(ADDRESSES, f"address {address}", location, int(address), int(address), "change it")
    for name, settings in stores_of(tenant).items():
        backing = backing_of(settings.definition(tenant.name))
        remedy = (
            f"give each its own `{'volumes' if name == DEFAULT_CLASS else 'volumeClasses'}` in fleet.yaml"
        )
        for endpoint in site.endpoints:
            yield Claim(f"{endpoint} {backing}", str(backing), ("site",), remedy=remedy)


def _network_claims(site: ProxmoxSettings, layout: Layout) -> Iterator[Claim]:
    subnet, segment = layout.subnet, f"{site.endpoint} {layout.segment}"
    span = f"addresses {layout.first}-{layout.last}"
    yield Claim(ADDRESSES, span, ("id",), int(layout.first), int(layout.last), _NEW_ID_REMEDY)
    for first, last in layout.chosen_spans:
        if first < layout.first or layout.last < last:
            chosen = f"address {first}" if first == last else f"addresses {first}-{last}"
            remedy = "change `vip` or `loadBalancers` in its grant, or give the newer tenant another id"
            yield Claim(ADDRESSES, chosen, ("id",), int(first), int(last), remedy)
    # Tenants can share a subnet only if they share the layer-2 segment.
    yield Claim(
        "subnets",
        f"subnet {subnet}",
        ("id",),
        int(subnet[0]),
        int(subnet[-1]),
        _NEW_ID_REMEDY,
        f"{segment} {subnet}",
    )
    if layout.has_own_segment:
        for endpoint in site.endpoints:
            yield Claim(f"{endpoint} {layout.segment}", str(layout.segment), ("id",), remedy=_NEW_ID_REMEDY)


def _static_addresses(tenant: Tenant[ProxmoxSettings]) -> Iterator[tuple[Location, IPv4Address]]:
    for name, pool in tenant.static_pools.items():
        for index, address in enumerate(pool.addresses or ()):
            yield (*location_of(name), "addresses", index), address
