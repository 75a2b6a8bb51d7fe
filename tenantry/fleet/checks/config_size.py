"""Refuses a file whose aliases would make its nodes' configs fill the runner's memory."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, invalid_field
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import location_of
from tenantry.fleet.tenant import Tenant

# Pulumi sends no larger message, and the configs of all nodes are the inputs of one resource.
_MAX_MEBIBYTES = 400


def check_config_size(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    if not tenant.document.has_aliases:
        return
    settings = tenant.settings
    shared = _characters_in([settings.patches, settings.proxy.no_proxy if settings.proxy else []])
    sizes = {
        name: (pool.most if pool.addresses is None else len(pool.addresses))
        * (shared + _characters_in([pool.patches, pool.labels, pool.annotations]))
        for name, pool in tenant.pools.items()
    }
    if (total := sum(sizes.values())) > _MAX_MEBIBYTES * 2**20:
        yield invalid_field(
            location_of(max(sizes, key=sizes.__getitem__)),
            f"with aliases expanded, the configs of all nodes take {total // 2**20:,} MiB, and Pulumi takes "
            f"{_MAX_MEBIBYTES}; shorten the patches, labels or annotations",
        )


def _characters_in(value: object) -> int:
    """Counts the characters of all keys and texts, which is less than the value takes as JSON."""
    total, pending = 0, [value]
    while pending:
        if isinstance(each := pending.pop(), str):
            total += len(each)
        elif isinstance(each, dict):
            pending += [*each, *each.values()]
        elif isinstance(each, list):
            pending += each
    return total
