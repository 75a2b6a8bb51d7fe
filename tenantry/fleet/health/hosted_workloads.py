"""The workloads of a hosted control plane that must be running."""

from typing import Any

from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.hosted.names import DEPLOYMENTS, hosting_namespace
from tenantry.fleet.tenant import Tenant


def workloads(tenant: Tenant[Any]) -> list[Workload]:
    namespace = hosting_namespace(tenant.name)
    return [Workload("management", "Deployment", namespace, name) for name in DEPLOYMENTS]
