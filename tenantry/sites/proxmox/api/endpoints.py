"""Points Pulumi's plugin at one of a site's endpoints, and checks each of them for `doctor`."""

import re
from collections.abc import Iterator

from tenantry.fleet.findings import Finding, ok, warning
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, in_parallel, login_for
from tenantry.sites.proxmox.api.failover import Standing, standing_in
from tenantry.sites.proxmox.settings import ProxmoxSettings

_PLUGIN_CANNOT_CONNECT = r'"https://[^"]+/api2/json/[^"]*": (dial tcp|read tcp|EOF)'


def working_endpoint(site: ProxmoxSettings, current: str | None) -> str:
    """Returns `current` if it is the site's and works, and otherwise the best of the others.

    If none answers, it does not raise: whatever needs the site will say so.
    """
    preferred = current if current in site.endpoints else None
    try:
        return Proxmox(login_for(site), preferred).endpoint
    except ProxmoxError:
        return preferred or site.endpoints[0]


def remedies(site: ProxmoxSettings, failure: str) -> list[str]:
    """Explains a failure of the plugin to reach its endpoint, which it cannot change during a run."""
    if site.has_failover and re.search(_PLUGIN_CANNOT_CONNECT, failure):
        return [
            "The plugin's endpoint does not answer. Run again, and another is chosen. If `endpoint` was one "
            "URL when the tenant was last applied, first run `up` without --refresh."
        ]
    return []


def check_endpoints(api: Proxmox) -> Iterator[Finding]:
    """Reports on each endpoint. The one in use works, so whatever is wrong with another is a warning."""

    def status_at(endpoint: str) -> list[Row] | ProxmoxError:
        try:
            return api.cluster_status_at(endpoint)
        except ProxmoxError as error:
            return error

    endpoints, in_use = api.login.endpoints, api.endpoint
    others = [each for each in endpoints if each != in_use]
    yield _takes_the_login(api, in_use)
    if not others:
        return
    own, *answers = in_parallel(status_at, [in_use, *others])
    for endpoint, answer in zip(others, answers, strict=True):
        if isinstance(answer, ProxmoxError):
            yield _unusable(endpoint, answer)
        elif not isinstance(own, ProxmoxError) and _cluster(answer) != _cluster(own):
            problem = f"{endpoint} is {_cluster(answer)}, but {in_use} is {_cluster(own)}"
            yield warning("other-cluster", f"{problem}; remove the wrong one from the site's `endpoint`")
        elif standing_in(answer) is Standing.NO_QUORUM:
            yield warning("no-quorum", f"{endpoint} has no quorum, so it is used only if no other has")
        else:
            yield _takes_the_login(api, endpoint)


def _takes_the_login(api: Proxmox, endpoint: str) -> Finding:
    return ok("login", f"{endpoint} answers, and takes the login of {api.principal}")


def _unusable(endpoint: str, error: ProxmoxError) -> Finding:
    problem = error.problem
    if error.code in ("login-refused", "certificate-not-trusted"):
        problem += " If it belongs to another cluster, remove it from the site's `endpoint`."
    return warning(error.code, problem if endpoint in problem else f"{endpoint}: {problem}")


def _cluster(status: list[Row]) -> str:
    """Describes a host's cluster. Two clusters may have the same name, so this has its hosts too."""
    name = next((row["name"] for row in status if row["type"] == "cluster"), None)
    hosts = ", ".join(sorted(row["name"] for row in status if row["type"] == "node"))
    return f"in cluster {name} ({hosts})" if name else f"the standalone host {hosts}"
