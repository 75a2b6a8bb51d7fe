"""Adds to a tenant the machines that are live, but beyond its file's counts. Nothing here does I/O.

The rebuilt state then holds those too. Whether the file is put right or applied, the next preview is true.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.hardware import Hardware
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, Nodes, Pool
from tenantry.fleet.tenant import Tenant
from tenantry.sites.adoption import Adoption

# By which the program is given them, as JSON.
POOLS_VARIABLE = "TENANTRY_LIVE_POOLS"

# By pool, the fields that stand in place of the file's. Those under `hardware` are as a file writes them.
Pools = Mapping[str, Mapping[str, Any]]


def larger_pools(plan: ClusterPlan, site: Adoption) -> Pools:
    """Returns the pools that have more machines than the file says, or that it lacks."""
    tenant, retired = plan.tenant, plan.tenant.spec.retired
    pools: dict[str, dict[str, Any]] = {}
    for machine in (each.machine for each in plan.leaving):
        if machine.name in retired or machine.pool in {*tenant.static_pools, *tenant.scaled_pools}:
            continue
        prefix, _, last = machine.name.rpartition("-")
        count = sum(f"{prefix}-{number}" not in retired for number in range(1, int(last) + 1))
        fields = pools.setdefault(machine.pool, {})
        fields["count"] = max(count, fields.get("count", 0))
        if machine.pool not in tenant.pools:
            size = site.size_of(machine)
            fields |= {"cpu": size.cpu, "memory": size.memory, "disk": size.disk}
            fields["hardware"] = site.hardware_of(machine)
    return pools


def widened(tenant: Tenant[SiteSettings], pools: Pools) -> Tenant[SiteSettings]:
    edited = {name: _with_fields(tenant.pools.get(name, Pool()), **fields) for name, fields in pools.items()}
    control_plane = edited.pop(CONTROL_PLANE, tenant.spec.control_plane)
    update = {"control_plane": control_plane, "pools": {**tenant.spec.pools, **edited}}
    return replace(tenant, spec=tenant.spec.model_copy(update=update), cache={})


def _with_fields(pool: Nodes, hardware: Mapping[str, Any] | None = None, **fields: int) -> Nodes:
    return pool.overridden_by(Hardware.model_validate(hardware)).model_copy(update=fields)
