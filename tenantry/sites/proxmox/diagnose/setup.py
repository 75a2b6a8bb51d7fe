"""What a site's admin does by hand: once for the site, and for each tenant."""

import textwrap
from collections.abc import Iterator

from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access, backing
from tenantry.sites.proxmox.plan.access import PREVIEWER, PROVISIONER, PROVISIONER_GROUP, grant_command, pveum
from tenantry.sites.proxmox.plan.layout import layout_for
from tenantry.sites.proxmox.plan.network import isolation, prerequisites
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS, Volumes

_OPTIONAL_ROLES = {access.CPU_ROLE, access.DEVICE_ROLE, access.DEVICE_PREVIEW_ROLE}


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
    cpus = filter(None, map(access.cpu_right, site.cpu_types))
    mappings = [*cpus, *map(access.device_right, site.granted_devices)]
    listings = [access.device_right(name, access.DEVICE_PREVIEW_ROLE) for name in site.granted_devices]
    unused = _OPTIONAL_ROLES - {right.role for right in (*mappings, *listings)}
    roles = {role: names for role, names in access.ROLES.items() if role not in unused}
    rights = access.provisioner_rights(prerequisites.network_paths(site))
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
        *(grant_command(right, "--users", PREVIEWER) for right in (*access.previewer_rights(), *listings)),
        pveum("user", "token", "add", PREVIEWER, "preview", "--privsep", "0"),
        "",
        "# The provisioner",
        pveum("group", "add", PROVISIONER_GROUP),
        *(grant_command(right, "--groups", PROVISIONER_GROUP) for right in (*rights, *mappings)),
        *login,
    ]
    return "\n".join(lines) + "\n"


def tenant_prerequisites(tenant: Tenant[ProxmoxSettings]) -> list[Prerequisite]:
    """Returns what the operator must supply for one tenant."""
    site = tenant.site
    layout = layout_for(site, tenant.name, tenant.spec.id)
    return [
        *(_storage(tenant, name, settings) for name, settings in backing.stores_of(tenant).items()),
        *prerequisites.networks(tenant, layout),
        *_devices(tenant),
        *outside_services(tenant, "the name servers of their Proxmox host"),
        Prerequisite("Image", f"the Proxmox hosts download Talos from {site.image_factory}."),
        *prerequisites.routes(tenant, layout),
    ]


def _devices(tenant: Tenant[ProxmoxSettings]) -> Iterator[Prerequisite]:
    pools = tenant.virtual_pools.values()
    for mapping in sorted({name for pool in pools for name in pool.pci}):
        count = sum(pool.most * pool.pci.count(mapping) for pool in pools)
        yield Prerequisite(
            "Devices",
            f"{count} of the PCI mapping {mapping} (Datacenter > Resource Mappings), which no other guest "
            "may use. `tenantry doctor` prints the commands that let the provisioner use it.",
        )


def _joining(user: str) -> list[str]:
    """Returns the lines that put an existing user in the provisioners' group, unless that costs it rights."""
    has_rights = f"{pveum('user', 'permissions', user, '--output-format', 'json')} | grep -q :"
    return [
        "# The group's ACLs would replace those that a user inherits, so one that has rights already stays",
        "# out of it. An administrator needs nothing more. For any other, `tenantry doctor` prints the rest",
        f"{has_rights} || {pveum('user', 'modify', user, '--groups', PROVISIONER_GROUP, '--append', '1')}",
    ]


def _storage(tenant: Tenant[ProxmoxSettings], volume_class: str, settings: Volumes) -> Prerequisite:
    definition, size = settings.definition(tenant.name), format_size(settings.size)
    how = {
        "zfspool": f"capped at {size}. As root on each host:",
        "rbd": "a namespace, which cannot be capped. As root on one host:"
        if settings.namespace
        else f"capped at {size}. As root on one host:",
        "dir": f"which Proxmox makes. To cap it, first mount a file system of {size} there, on each host.",
    }
    text = f"{backing.backing_of(definition)}, {how[settings.type]}"
    title = "Storage" if volume_class == DEFAULT_CLASS else f"Storage {volume_class}"
    return Prerequisite(title, text, backing.commands_to_make(definition, settings.size))
