"""A tenant's cluster-autoscaler as a workload, and what its log shows. One that is cut off looks healthy."""

import re
from collections.abc import Sequence

from tenantry.fleet.findings import Finding, failed, ok
from tenantry.fleet.health.readiness import Workload, management_namespace
from tenantry.fleet.plan.autoscaler import RELEASE

# It logs this in each loop in which the controller does not answer, and nothing in a loop that goes well.
_FAILED_LOOP = "Failed to refresh cloud provider config"
_CERTIFICATE = re.compile(r"x509:|tls: |handshake", re.IGNORECASE)


def workload_of(tenant: str) -> Workload:
    return Workload("management", "Deployment", management_namespace(tenant), RELEASE)


def diagnose_log(tenant: str, address: str, lines: Sequence[str]) -> Finding:
    """Reports the latest of these log lines in which the controller did not answer."""
    line = next((each for each in reversed(lines) if _FAILED_LOOP in each), None)
    if line is None:
        return ok("autoscaler", "the autoscaler's log shows no failure to reach the controller")
    remedy = (
        "check that `tenantry run` runs with --listen-autoscalers, and that pods of the management cluster "
        "reach it at `management.autoscaler.address`"
    )
    if _CERTIFICATE.search(line):
        remedy = f"check that nothing between them ends TLS, and run `tenantry up {tenant} --refresh`"
    problem = f"the autoscaler gets no answer from the controller at {address}"
    return failed("no-answer", f"{problem}; {remedy}. Its log says: {line}")
