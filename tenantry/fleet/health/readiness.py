"""Defines when a Node or a controller is ready, and gives the likely cause when it is not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tenantry.fleet.plan.hosted.names import SIGNER_PORT, hosting_namespace
from tenantry.fleet.route import Route

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
TOPOLOGY_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
# A container that has restarted counts as healthy again after running for this long.
SETTLED_SECONDS = 20
# A kubelet does not wait for the certificate of its machine's Talos API.
UNSIGNED_WORKER = (
    "its Node is Ready, so most likely its Talos API has no certificate: check that the hosted control "
    f"plane's signer runs, and that the worker reaches port {SIGNER_PORT} of the endpoint. If both hold, "
    "this machine does not reach the worker, and no control-plane node is there to pass the call on"
)


def management_namespace(tenant: str) -> str:
    return f"tenantry-{tenant}"


@dataclass(frozen=True)
class ExpectedNode:
    name: str
    # The text of its route. The runner's records hold this name.
    address: str
    under_ccm: bool
    is_control_plane: bool = False

    @property
    def route(self) -> Route:
        return Route.parse(self.address)


@dataclass(frozen=True)
class NodeState:
    ready: bool
    reason: str
    provider_id: str
    labels: Mapping[str, str]
    taint_keys: frozenset[str]
    boot_id: str = ""
    machine: str = ""
    os_image: str = ""
    kubelet: str = ""
    pod_subnet: str = ""
    # Whether a Tenantry run drained the Node and has not uncordoned it yet.
    is_drained: bool = False

    @property
    def is_left_cordoned(self) -> bool:
        """Says whether a run's cordon is still in force. Someone may have lifted it by hand."""
        return self.is_drained and _UNSCHEDULABLE in self.taint_keys

    @property
    def lacks_network(self) -> bool:
        return "network plugin" in self.reason.lower() or "cni" in self.reason.lower()


@dataclass(frozen=True)
class Workload:
    """A workload that must be running for the cluster to count as ready."""

    cluster: Literal["management", "tenant"]
    kind: Literal["Deployment", "DaemonSet", "StatefulSet"]
    namespace: str
    name: str

    @property
    def is_hosted(self) -> bool:
        """Whether it is part of a hosted control plane."""
        return self.cluster == "management" and self.namespace.startswith(hosting_namespace(""))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name} in the {self.cluster} cluster"


@dataclass(frozen=True)
class ContainerState:
    name: str
    restarts: int
    running_seconds: float | None
    waiting_reason: str
    last_exit: str


@dataclass(frozen=True)
class PodState:
    name: str
    unschedulable_reason: str
    containers: tuple[ContainerState, ...]


@dataclass(frozen=True)
class WorkloadState:
    wanted: int
    available: int
    rolled_out: bool
    failure: str
    pods: tuple[PodState, ...]

    @property
    def is_available(self) -> bool:
        return self.rolled_out and 0 < self.wanted <= self.available


def node_problem(expected: ExpectedNode, node: NodeState | None) -> str | None:
    """Says why a Node is not ready, in words that follow its name. Returns None if it is ready."""
    if node is None:
        return (
            f"has not registered: check that {expected.route.node} is up and reaches "
            "the API endpoint, an NTP server and the image registries"
        )
    if not node.ready:
        problem = f"is not Ready: {node.reason or 'its kubelet has not reported yet'}"
        if node.lacks_network:
            problem += "; with `cni: none`, the first of `addOns` must be a network plugin"
        return problem
    if node.is_left_cordoned:
        return (
            "is cordoned by a run that has not finished with it: if none is under way, `tenantry up` "
            f"finishes it, and `kubectl uncordon {expected.name}` lifts the cordon"
        )
    if not expected.under_ccm:
        return None
    if UNINITIALIZED in node.taint_keys:
        return (
            "still has the uninitialized taint: the CCM is not running, cannot reach or log in to "
            "the site, or finds no machine with this name and UUID"
        )
    if not node.provider_id or not all(label in node.labels for label in TOPOLOGY_LABELS):
        return (
            "lacks its providerID or topology labels: its taint was removed by something other than the CCM"
        )
    return None


def node_problems(wanted: Sequence[ExpectedNode], nodes: Mapping[str, NodeState]) -> Iterator[str]:
    """Says why each of the expected Nodes is not ready."""
    for expected in wanted:
        if problem := node_problem(expected, nodes.get(expected.name)):
            yield f"Node {expected.name} {problem}"


def missing_workload_problem(controller: Workload) -> str:
    return f"{controller} is missing: it was deleted outside Tenantry; `up --refresh` restores it"


def controller_problems(controller: Workload, workload: WorkloadState | None) -> list[str]:
    """Says why a controller is not ready. `workload` is None if it does not exist."""
    if workload is None:
        return [missing_workload_problem(controller)]
    problems = [
        f"Pod {controller.namespace}/{pod.name} in the {controller.cluster} cluster {problem}"
        for pod in workload.pods
        for problem in _pod_problems(pod)
    ]
    if not problems and not workload.is_available:
        unwanted = "no Node qualifies for it yet" if controller.kind == "DaemonSet" else "it was scaled to 0"
        cause = workload.failure or ("still starting" if workload.wanted else unwanted)
        problems.append(f"{controller} has {workload.available} of {workload.wanted} pods available: {cause}")
    return problems


def is_restarting(container: ContainerState) -> bool:
    """Says whether a container has exited recently.

    The exit code does not matter, because a controller should never exit.
    """
    has_ended = container.restarts or (container.last_exit and container.running_seconds is None)
    return bool(has_ended) and (container.running_seconds or 0) < SETTLED_SECONDS


def _pod_problems(pod: PodState) -> Iterator[str]:
    if pod.unschedulable_reason:
        yield f"cannot be scheduled: {pod.unschedulable_reason}"
    for container in pod.containers:
        if is_restarting(container):
            yield f"keeps restarting container {container.name}: {container.last_exit}"
        elif container.running_seconds is None:
            cause = container.waiting_reason or container.last_exit
            yield f"is not running container {container.name}: {cause}"
