"""What a site's admin does by hand: once for the site, and for each tenant."""

import textwrap
from collections.abc import Iterator

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access, backing
from tenantry.sites.proxmox.plan.access import PREVIEWER, PROVISIONER, PROVISIONER_GROUP, grant_command, pveum
from tenantry.sites.proxmox.plan.layout import Layout, Segment, layout_for
from tenantry.sites.proxmox.plan.network import isolation
from tenantry.sites.proxmox.settings import ProxmoxSettings


def site_setup_script(site: ProxmoxSettings) -> str:
    """Returns the shell script that prepares a site, once."""
    if site.username:
        login = _joining(site.username)
    else:
        login = [
            pveum("user", "add", PROVISIONER, "--groups", PROVISIONER_GROUP),
            f"# The secret is shown once. The site's token is {PROVISIONER}!provisioner=SECRET",
            pveum("user", "token", "add", PROVISIONER, "provisioner", "--privsep", "0"),
        ]
    cpu = access.cpu_right(site.cpu_type)
    roles = {role: names for role, names in access.ROLES.items() if cpu or role != access.CPU_ROLE}
    rights = access.provisioner_rights([_default_network(site), *_granted_networks(site)])
    switch = f"Tenants are isolated only while the datacenter firewall is on. {isolation.LOCKOUT}. Then run:"
    firewall = [*(f"# {line}" for line in textwrap.wrap(switch, 100)), f"#   {isolation.SWITCH_ON}"]
    lines = [
        "# Run once, as root, on any host of the cluster (Proxmox VE 8.4 or 9).",
        f"# Also add Import to the content of storage {site.images} (Datacenter > Storage).",
        *(firewall if site.firewall.isolate else ()),
        "",
        "# Roles, for the provisioner and for the tenants' controllers",
        *(pveum("role", "add", role, "--privs", ",".join(names)) for role, names in roles.items()),
        "",
        "# Where the tenants' pools and users go",
        pveum("pool", "add", access.PARENT_POOL),
        pveum("group", "add", access.CONTROLLER_GROUP),
        "",
        "# A token that can only read, for pull-request checks. Its secret is shown once, too",
        pveum("user", "add", PREVIEWER),
        *(grant_command(right, "--users", PREVIEWER) for right in access.previewer_rights()),
        pveum("user", "token", "add", PREVIEWER, "preview", "--privsep", "0"),
        "",
        "# The provisioner",
        pveum("group", "add", PROVISIONER_GROUP),
        *(grant_command(right, "--groups", PROVISIONER_GROUP) for right in (*rights, cpu) if right),
        *login,
    ]
    return "\n".join(lines) + "\n"


def tenant_prerequisites(tenant: Tenant[ProxmoxSettings]) -> list[Prerequisite]:
    """Returns what the operator must supply for one tenant."""
    site = tenant.site
    layout = layout_for(site, tenant.name, tenant.spec.id)
    return [
        *_storage(tenant),
        *_network(site, layout),
        *outside_services(tenant, "the name servers of their Proxmox host"),
        Prerequisite("Image", f"the Proxmox hosts download Talos from {site.image_factory}."),
        *_routes(tenant, layout),
    ]


def _joining(user: str) -> list[str]:
    """Returns the lines that put an existing user in the provisioners' group, unless that costs it rights."""
    has_rights = f"{pveum('user', 'permissions', user, '--output-format', 'json')} | grep -q :"
    return [
        "# The group's ACLs would replace those that a user inherits, so one that has rights already stays",
        "# out of it. An administrator needs nothing more. For any other, `tenantry doctor` prints the rest",
        f"{has_rights} || {pveum('user', 'modify', user, '--groups', PROVISIONER_GROUP, '--append', '1')}",
    ]


def _default_network(site: ProxmoxSettings) -> str:
    network = site.network
    return access.network_path(network.zone) if network.vnet else access.network_path(None, network.bridge)


def _granted_networks(site: ProxmoxSettings) -> Iterator[str]:
    for granted in (grant.network for grant in site.tenants.values()):
        if granted.vnet or granted.bridge or granted.vlan:
            yield access.network_path(granted.zone, granted.vnet or granted.bridge or site.network.bridge)


def _storage(tenant: Tenant[ProxmoxSettings]) -> Iterator[Prerequisite]:
    settings = tenant.site.volume_settings(tenant.name)
    if not (tenant.has_csi and settings):
        return
    definition, size = settings.definition(tenant.name), format_size(settings.size)
    how = {
        "zfspool": f"capped at {size}. As root on each host:",
        "rbd": "a namespace, which cannot be capped. As root on one host:"
        if settings.namespace
        else f"capped at {size}. As root on one host:",
        "dir": f"which Proxmox makes. To cap it, first mount a file system of {size} there, on each host.",
    }
    text = f"{backing.backing_of(definition)}, {how[settings.type]}"
    yield Prerequisite("Storage", text, backing.commands_to_make(definition, settings.size))


def _network(site: ProxmoxSettings, layout: Layout) -> Iterator[Prerequisite]:
    segment = layout.segment
    path = access.network_path(segment.zone, segment.bridge)
    is_covered = f"{path}/".startswith(f"{_default_network(site)}/")
    grant = () if is_covered else (grant_command(access.network_right(path), "--groups", PROVISIONER_GROUP),)
    text = (
        f"{_describe_segment(segment)}. As root on one host:" if grant else f"{_describe_segment(segment)}."
    )
    yield Prerequisite("Network", text, grant)
    yield Prerequisite(
        "Gateway",
        f"{layout.gateway}, for {layout.subnet}. Keep DHCP and other machines out of "
        f"{layout.vip}-{layout.last - 1}, which the tenant uses.",
    )


def _describe_segment(segment: Segment) -> str:
    if segment.zone:
        return f"{segment} in zone {segment.zone}, applied on each host"
    if segment.vlan:
        return f"{segment}, on each host and on the switches between them"
    return f"{segment}, on each host"


def _routes(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Prerequisite]:
    first, last = layout.own_addresses
    proxmox = ", ".join(each.removeprefix("https://") for each in tenant.site.endpoints)
    text = f"to {first}-{last} on TCP ports {TALOS_PORT} and {API_PORT}, and to {proxmox}."
    yield Prerequisite("Route from the runner", text)
    if tenant.has_ccm:
        text = f"from its pods to {layout.vip}:{API_PORT} and to {proxmox}."
        yield Prerequisite("Route from the management cluster", text)
