"""Lists all of a tenant's controllers: those of its kind of site, and its autoscaler."""

from collections.abc import Sequence
from typing import Any

from tenantry.fleet.findings import Finding
from tenantry.fleet.health import autoscaler
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.autoscaler import ACCESS_RELEASE
from tenantry.fleet.plan.installations import SYSTEM_NAMESPACE
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.interface import Controllers

# The autoscaler logs a failure in each loop, after waiting this long for the controller.
_LOOPS_READ, _CALL_SECONDS = 2, 5


def controllers_of(tenant: Tenant[Any]) -> Controllers:
    of_kind = kind_of(tenant.site).controllers(tenant)
    if tenant.autoscaler is None:
        return of_kind
    own, address = autoscaler.workload_of(tenant.name), str(tenant.autoscaler.address)

    def judge_log(workload: Workload, lines: Sequence[str]) -> Finding:
        if workload != own and of_kind.judge_log:
            return of_kind.judge_log(workload, lines)
        return autoscaler.diagnose_log(tenant.name, address, lines)

    releases = [*of_kind.tenant_releases, (SYSTEM_NAMESPACE, ACCESS_RELEASE)]
    last_loops = {own: _LOOPS_READ * (tenant.autoscaler.scan_interval + _CALL_SECONDS)}
    return Controllers([*of_kind.workloads, own], releases, judge_log, last_loops)
