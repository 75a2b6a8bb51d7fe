"""Reads a controller's log, because a controller that cannot reach Proxmox still looks healthy."""

import re
from collections.abc import Sequence

from tenantry.fleet.findings import Finding, failed, ok
from tenantry.fleet.health.diagnosis import UNANSWERED
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import endpoint_proxy
from tenantry.sites.proxmox.settings import ProxmoxSettings

_REFUSED = r"connection refused|Connect call failed"
# The pattern of each error, its code, what the pod cannot do, and the remedy.
_CONNECTION_ERRORS = (
    (
        r"lookup \S+.*(no such host|server misbehaving|timeout|refused)",
        "name-not-resolved",
        "resolve the name of",
        "set the site's `controllers.hostAliases`, or `controllers.dnsPolicy: Default`",
    ),
    (r"x509:|certificate verify failed", "certificate-not-trusted", "trust", "set the site's `caFile`"),
    (_REFUSED, "connection-refused", "connect to", "check `endpoint` and `controllers.hostAliases`"),
    (
        UNANSWERED,
        "no-answer",
        "reach",
        "check the route from the management cluster, the hosts' firewall, `controllers.proxmoxNetworks` "
        "and `firewall.managementTenant`",
    ),
)
_CLOSED_BY_PROXY = r"EOF|[Cc]onnection reset|server closed"
_DENIED = re.compile(r"not authorized to access endpoint")
# The CCM asks for these at every sync, and is meant to be refused.
_HARMLESS = re.compile(r"(?i)\bha.?groups?")


def diagnose_log(tenant: Tenant[ProxmoxSettings], controller: Workload, lines: Sequence[str]) -> Finding:
    """Reports the latest failure to reach Proxmox in these log lines."""
    hosts = [each.removeprefix("https://").removesuffix(":443") for each in tenant.site.endpoints]
    pod = f"the pod of {controller.name}"
    for line in reversed(lines):
        for pattern, code, verb, remedy in _CONNECTION_ERRORS:
            if any(host in line for host in hosts) and re.search(pattern, line):
                return failed(code, f"{pod} cannot {verb} Proxmox; {remedy}. Its log says: {line}")
        if f"{endpoint_proxy.URL}/" in line and re.search(_CLOSED_BY_PROXY, line):
            remedy = "its container `proxy` logs why for each; check the route, DNS and the site's `caFile`"
            return failed("no-answer", f"{pod} can use none of the endpoints; {remedy}. Its log says: {line}")
        if _DENIED.search(line) and not _HARMLESS.search(line):
            remedy = f"if it was changed by hand, run: tenantry up {tenant.name} --refresh"
            return failed(
                "login-refused", f"Proxmox refuses the token of {pod}; {remedy}. Its log says: {line}"
            )
    return ok("controller-log", f"{pod} has logged no recent failure to reach Proxmox")
