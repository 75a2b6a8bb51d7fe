"""Checks from the files alone that a tenant's pools ask only for hardware that fleet.yaml grants."""

from collections import Counter
from collections.abc import Iterator

from tenantry.fleet.findings import Finding, Location, invalid_field
from tenantry.fleet.schema.tenant_file import Nodes, location_of
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.settings import ProxmoxSettings


def check_site(site: ProxmoxSettings) -> Iterator[Finding]:
    storages: dict[Location, str | None] = {
        ("images",): site.images,
        ("bootDisks",): site.boot_disks,
        **{("bootDisksByHost", host): storage for host, storage in site.boot_disks_by_host.items()},
        **{("dataDisks", index): storage for index, storage in enumerate(site.data_disks)},
        **{("tenants", name, "bootDisks"): grant.boot_disks for name, grant in site.tenants.items()},
    }
    for location, storage in storages.items():
        if storage and storage.startswith(access.storage_id("")):
            problem = (
                f"{storage} is the name of a tenant's own storage, whose token can delete all that is on it"
            )
            yield invalid_field(location, f"{problem}; use another")


def check_tenant(tenant: Tenant[ProxmoxSettings]) -> Iterator[Finding]:
    devices: Counter[str] = Counter()
    for name, pool in tenant.virtual_pools.items():
        problems = (*_disks(tenant, pool), *_devices(tenant, pool, devices), *_cpu_and_hosts(tenant, pool))
        for location, problem in problems:
            yield invalid_field((*location_of(name), *location), problem)


def _disks(tenant: Tenant[ProxmoxSettings], pool: Nodes) -> Iterator[tuple[Location, str]]:
    allowed = tenant.site.data_disks
    if pool.disks and not allowed:
        problem = f"site {tenant.spec.site} has no storage for data disks"
        yield ("disks",), f"{problem}; ask the operator to list one as its `dataDisks` in fleet.yaml"
        return
    for index, disk in enumerate(pool.disks):
        if disk.storage and disk.storage not in allowed:
            problem = f"{disk.storage} is not among the site's `dataDisks`"
            yield ("disks", index, "storage"), f"{problem}; {suggestion(disk.storage, allowed)}"


def _devices(
    tenant: Tenant[ProxmoxSettings], pool: Nodes, taken: Counter[str]
) -> Iterator[tuple[Location, str]]:
    """Checks a pool's `pci`, and adds its devices to `taken`, which has those of the pools before it."""
    granted = tenant.site.grant(tenant.name).pci
    for mapping, each in Counter(pool.pci).items():
        location = "pci", pool.pci.index(mapping)
        taken[mapping] += each * pool.most
        if mapping not in granted:
            yield location, f"this tenant is not granted the device {mapping}; {_ask_for(tenant, 'pci')}"
        elif (most := granted[mapping]) is not None and pool.most and taken[mapping] > most:
            problem = f"this makes {taken[mapping]} of the device {mapping}, and the tenant is granted {most}"
            yield location, f"{problem}; lower `count`, or ask the operator for more"


def _cpu_and_hosts(tenant: Tenant[ProxmoxSettings], pool: Nodes) -> Iterator[tuple[Location, str]]:
    site = tenant.site
    if pool.cpu_type and pool.cpu_type not in (site.cpu_type, *site.grant(tenant.name).cpu_types):
        problem = f"this tenant is not granted the CPU type {pool.cpu_type}"
        yield ("cpuType",), f"{problem}; {_ask_for(tenant, 'cpuTypes')}"
    for index, host in enumerate(pool.hosts):
        if not site.allows_host(host):
            yield ("hosts", index), f"{host} is not among the site's `hosts`: {', '.join(site.hosts)}"


def _ask_for(tenant: Tenant[ProxmoxSettings], key: str) -> str:
    return (
        f"ask the operator to list it as `sites.{tenant.spec.site}.tenants.{tenant.name}.{key}` in fleet.yaml"
    )
