"""Says what is wrong with a tenant's servers, from their states as a sweep reads them."""

from collections.abc import Iterator, Mapping

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.cloud.plan.marks import Stage
from tenantry.sites.cloud.plan.model import CloudTenant
from tenantry.sites.inventory import MachineState

_STATUS_DRIFT = {
    "gone": "was deleted",
    "foreign": "was renamed, or has lost its labels",
    "stopped": "is stopped",
    Stage.HELD: "was never started",
    Stage.RETIRED: "is marked as retired",
}


def state_of(stage: Stage, status: str, details: Mapping[str, object], remedy: str = "") -> MachineState:
    """`details` has the server's `serverType` if it has one, and whatever else the page should show."""
    # Nothing may start such a server, and the next run replaces it.
    if stage is not Stage.STARTED:
        return MachineState("gone", {**details, "stage": stage.value})
    return MachineState(status, details, remedy)


def drift(tenant: CloudTenant, states: Mapping[str, MachineState], *, when_absent: str) -> Iterator[str]:
    """`when_absent` is said of a node of which the site has no trace."""
    # Until a window opens, the files may be ahead of the servers. A refresh finds what this leaves out.
    files_are_in_force = not tenant.fleet.runner.policy_for(tenant.name).windows
    for node, pool in tenant.virtual_nodes.items():
        state, wanted_type = states.get(node), tenant.pools[pool].server_type
        if state is None:
            yield from [f"server {node} {when_absent}"] if files_are_in_force else ()
        elif found := _STATUS_DRIFT.get(str(state.details.get("stage", state.status))):
            yield f"server {node} {found}"
        elif files_are_in_force and wanted_type not in (None, actual := state.details.get("serverType")):
            yield f"server {node} has type {actual}, not {wanted_type}"


def not_running(tenant: CloudTenant, states: Mapping[str, MachineState]) -> Iterator[tuple[str, Finding]]:
    """Yields each node whose server does not run, with the finding."""
    up = f"run: tenantry up {tenant.name}"
    for node in tenant.virtual_nodes:
        state = states.get(node)
        if state and (stage := state.details.get("stage")):
            yield node, failed("vm-stopped", f"an unfinished run left server {node} {stage}; {up}")
        elif state is None or state.status == "gone":
            yield node, failed("vm-missing", f"server {node} does not exist; {up} --refresh")
        elif state.status == "foreign":
            yield node, failed("object-unmarked", f"its server is not among the tenant's. {state.remedy}")
        elif state.status == "stopped":
            yield node, failed("vm-stopped", f"server {node} is stopped; {up} --refresh")
