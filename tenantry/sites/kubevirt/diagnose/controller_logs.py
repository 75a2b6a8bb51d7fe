"""Reads a controller's log, because one that is cut off from the host cluster still looks healthy."""

import re
from collections.abc import Sequence

from tenantry.fleet.findings import Finding, failed, ok, warning
from tenantry.fleet.health.readiness import Workload
from tenantry.sites.cloud.diagnose.controller_logs import connection_failure
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import SERVICES_POLICY, namespace_of

_TRUST = "give the site's `endpoint` a name that the API's certificate has"
_REFUSED = re.compile(r"Unauthorized|asked for the client to provide credentials")
# Of these, only the host cluster's API speaks.
_OF_THE_HOST = re.compile(
    r"(?i)virtual ?machine|data ?volume|LoadBalancer service|create LB|instance metadata"
)


def diagnose_log(tenant: KubeVirtTenant, controller: Workload, lines: Sequence[str]) -> Finding:
    """Reports the latest failure to use the host cluster's API in these log lines."""
    pod, namespace = f"the pod of {controller.name}", namespace_of(tenant.name)
    for line in reversed(lines):
        if not (namespace in line or _OF_THE_HOST.search(line)):
            continue
        says = f"Its log says: {line}"
        if failure := connection_failure(line, pod, "the host cluster", trust=_TRUST):
            return failure
        if "exceeded quota" in line or SERVICES_POLICY in line:
            return warning(
                "request-refused", f"the tenant asks {pod} for what the site does not allow. {says}"
            )
        if _REFUSED.search(line) or f'"system:serviceaccount:{namespace}:' in line:
            remedy = f"run `tenantry up {tenant.name} --refresh`"
            return failed("login-refused", f"the host cluster refuses {pod}; {remedy}. {says}")
    return ok("controller-log", f"{pod} has logged no recent failure to reach the host cluster")
