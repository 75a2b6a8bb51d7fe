"""Explains why a Node never joined or stays tainted, and why a controller is not running."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tenantry.fleet.findings import Finding, failed, unverified, warning
from tenantry.fleet.health.boot import Boot, WaitingService
from tenantry.fleet.health.readiness import (
    UNINITIALIZED,
    ContainerState,
    ExpectedNode,
    NodeState,
    Workload,
    WorkloadState,
    controller_problems,
    is_restarting,
    node_problem,
)
from tenantry.fleet.plan.hosted.names import SIGNER_PORT

# A container that has restarted this often gets a warning until it has run for this long.
_MANY_RESTARTS = 3
_STEADY_SECONDS = 600
# What a Go program logs when its packets get no answer.
UNANSWERED = r"i/o timeout|deadline exceeded|no route to host|network is unreachable"


@dataclass(frozen=True)
class TalosState:
    """What a node's Talos API reports."""

    # Empty if the API answered.
    unreachable_reason: str = ""
    in_maintenance: bool = False
    # The last event of each service that is not healthy.
    unhealthy: Mapping[str, str] = field(default_factory=dict)


def diagnose_absent_node(
    expected: ExpectedNode,
    node: NodeState | None,
    cause: Finding | TalosState,
    *,
    is_known: bool,
    is_hosted: bool = False,
) -> Finding:
    """Explains a Node that has not registered or is not Ready.

    `is_known` says whether the Kubernetes API could be asked.
    """
    symptom = f"Node {expected.name} {'is not Ready' if node or not is_known else 'has not joined'}"
    if isinstance(cause, Finding):
        return failed(cause.code, f"{symptom}: {cause.message}")
    if cause.unreachable_reason and is_hosted:
        return failed(
            "node-unreachable",
            f"{symptom}: {cause.unreachable_reason}. Check its console, the route and the firewalls. "
            f"It answers only once it has reached the signer, on port {SIGNER_PORT} of the endpoint",
        )
    if cause.unreachable_reason and expected.route.is_behind_nat:
        return failed(
            "node-unreachable",
            f"{symptom}: {cause.unreachable_reason}. Check its console, the route from here, and that the "
            f"site's `adminNetworks` hold this machine. It answers only while {expected.route.address} leads "
            "to a control-plane node that is up",
        )
    if cause.unreachable_reason:
        return failed(
            "node-unreachable",
            f"{symptom}: {cause.unreachable_reason}. Check its console, its VLAN, the route from here and "
            "`firewall.admins` (on a cloud, `adminNetworks`). A worker answers only while it reaches the "
            "control plane",
        )
    if cause.in_maintenance:
        return failed(
            "node-unconfigured", f"{symptom}: Talos waits for its config; run `tenantry up --refresh`"
        )
    for service, event in cause.unhealthy.items():
        return failed("node-not-joined", f"{symptom}: {WaitingService(service, event)}")
    if node:
        return failed("node-not-ready", f"{symptom}: {node.reason or 'its kubelet has not reported yet'}")
    return failed(
        "node-not-joined",
        f"{symptom}: its kubelet runs, but either cannot reach the API endpoint, or its Node was deleted. "
        "See `talosctl logs kubelet`; a reboot registers it again",
    )


def diagnose_member(expected: ExpectedNode, talos: TalosState) -> Finding | None:
    """Says what is wrong with a control-plane node's etcd, if anything. Its Node can be Ready without it."""
    if talos.unreachable_reason:
        return unverified("not-checked", f"etcd on {expected.name}: {talos.unreachable_reason}")
    if "etcd" not in talos.unhealthy:
        return None
    return failed(
        "etcd-unhealthy",
        f"{expected.name} is not a healthy member of etcd, which says {talos.unhealthy['etcd']!r}. If a run "
        "was killed, `tenantry up` finishes it. Otherwise see `talosctl logs etcd`, or replace the node",
    )


def server_problems(node: str, errors: Mapping[str, str]) -> Iterator[str]:
    """Takes the last error of each control-plane server that is not ready."""
    for server, error in errors.items():
        yield f"{server} on {node} does not start: {error}. If `patches` give it `extraArgs`, check those"


def diagnose_boot(expected: ExpectedNode, boot: Boot) -> Finding | None:
    problem = boot.problem(expected.name)
    return failed("node-booting", problem) if problem else None


def diagnose_cordoned_node(expected: ExpectedNode, node: NodeState) -> Finding:
    return failed("node-cordoned", f"Node {expected.name} {node_problem(expected, node)}")


def diagnose_uninitialised_node(
    expected: ExpectedNode, node: NodeState, causes: Sequence[Finding]
) -> Finding:
    """Explains a Node that the CCM has not initialised.

    `causes` are the findings about its VM or the CCM, the likeliest first.
    """
    if UNINITIALIZED not in node.taint_keys:
        return failed("node-tainted", f"Node {expected.name} {node_problem(expected, node)}")
    cause = causes[0].message if causes else "no cause was found; see the CCM's log in the management cluster"
    return failed("node-tainted", f"Node {expected.name} stays tainted: {cause}")


def is_crash_looping(container: ContainerState, workload: WorkloadState | None) -> bool:
    """Counts one that hangs for a while in each run too, which shows in its never becoming ready."""
    return is_restarting(container) or bool(container.restarts and workload and not workload.is_available)


def crash_loop_problem(controller: Workload, pod: str, container: ContainerState, cause: str) -> str:
    """Words a crash loop whose cause the container's log has shown."""
    subject = f"container {container.name} of pod {controller.namespace}/{pod}"
    return f"{subject} keeps restarting, with {container.last_exit}, because {cause}"


def diagnose_controller(
    controller: Workload,
    workload: WorkloadState | None,
    last_log_lines: Mapping[tuple[str, str], str],
    logged_cause: Finding | None = None,
) -> Iterator[Finding]:
    """Reports a controller that crashes or is not running.

    `last_log_lines` has the last line of each container's log, by pod and container. `logged_cause` is a
    failure that those logs show.
    """
    containers = [(pod.name, each) for pod in (workload.pods if workload else ()) for each in pod.containers]
    for pod, container in containers:
        subject = f"container {container.name} of pod {controller.namespace}/{pod}"
        if logged_cause and is_crash_looping(container, workload):
            yield failed("crash-loop", crash_loop_problem(controller, pod, container, logged_cause.message))
        elif is_restarting(container):
            cause = container.last_exit
            if cause == "exit code 0":
                last_line = last_log_lines.get((pod, container.name))
                cause += ", so it ends by itself; check its image and arguments"
                if last_line:
                    cause += f". Its log ends: {last_line}"
            yield failed("crash-loop", f"{subject} keeps restarting: {cause}")
        elif container.restarts >= _MANY_RESTARTS and (container.running_seconds or 0) < _STEADY_SECONDS:
            yield warning(
                "crash-loop", f"{subject} has restarted {container.restarts} times: {container.last_exit}"
            )
    if not any(is_restarting(container) for _, container in containers):
        yield from (
            failed("controller-down", problem) for problem in controller_problems(controller, workload)
        )


def diagnose_route_to_api(controller: Workload, api: str, lines: Sequence[str]) -> Finding | None:
    """Reports the latest of these log lines in which the tenant's API, at HOST:PORT, did not answer."""
    for line in reversed(lines):
        if api in line and re.search(UNANSWERED, line):
            return failed(
                "no-answer",
                f"the pod of {controller.name} cannot reach the tenant's API; check the route from the "
                f"management cluster, and `firewall.admins` (on a cloud, `adminNetworks`). "
                f"Its log says: {line}",
            )
    return None
