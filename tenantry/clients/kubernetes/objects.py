"""Reduces Kubernetes objects to the few fields by which Tenantry judges their health."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from tenantry.fleet.health.readiness import ContainerState, NodeState, PodState, WorkloadState
from tenantry.fleet.health.volumes import BoundVolume
from tenantry.fleet.secret_scanning import redact_secrets

Json = dict[str, Any]

# Marks a Node that Tenantry cordoned, so that it never lifts someone else's cordon.
DRAINED_ANNOTATION = "tenantry/drained"


def node_state(node: Json) -> NodeState:
    ready, info = condition_of(node, "Ready"), node.get("status", {}).get("nodeInfo", {})
    return NodeState(
        ready=ready.get("status") == "True",
        reason=one_line(ready.get("message", "")),
        provider_id=node["spec"].get("providerID", ""),
        labels=node["metadata"].get("labels", {}),
        taint_keys=frozenset(taint["key"] for taint in node["spec"].get("taints", ())),
        boot_id=info.get("bootID", ""),
        kubelet=one_line(info.get("kubeletVersion", "")),
        machine=info.get("systemUUID", "").lower(),
        os_image=one_line(info.get("osImage", "")),
        pod_subnet=node["spec"].get("podCIDR", ""),
        is_drained=DRAINED_ANNOTATION in node["metadata"].get("annotations", {}),
    )


def workload_state(workload: Json, pods: Sequence[Json]) -> WorkloadState:
    """Reduces a Deployment, a StatefulSet or a DaemonSet, with its pods."""
    status = workload.get("status", {})
    if workload["kind"] != "DaemonSet":
        wanted, available = workload["spec"]["replicas"], status.get("availableReplicas", 0)
        outdated = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    else:
        wanted, available = status.get("desiredNumberScheduled", 0), status.get("numberAvailable", 0)
        outdated = wanted - status.get("updatedNumberScheduled", 0)
    return WorkloadState(
        wanted=wanted,
        available=available,
        rolled_out=status.get("observedGeneration") == workload["metadata"]["generation"] and not outdated,
        failure=one_line(condition_of(workload, "ReplicaFailure").get("message", "")),
        pods=tuple(_pod_state(pod) for pod in pods if not _is_terminating_or_finished(pod)),
    )


def bound_volumes(volumes: Sequence[Json]) -> list[BoundVolume]:
    """Reduces the bound PersistentVolumes. Of their node affinity, only what uses `In` is kept."""

    def reduced(volume: Json) -> BoundVolume:
        claim = volume["spec"].get("claimRef", {})
        terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
        return BoundVolume(
            one_line(volume["metadata"]["name"]),
            one_line(f"{claim.get('namespace')}/{claim.get('name')}"),
            [
                {
                    one_line(each["key"]): list(map(one_line, each.get("values", ())))
                    for each in term.get("matchExpressions", ())
                    if each["operator"] == "In"
                }
                for term in terms
            ],
        )

    return [reduced(each) for each in volumes if each.get("status", {}).get("phase") == "Bound"]


def must_be_evicted(pod: Json) -> bool:
    """Says whether a drain evicts the pod. Static, DaemonSet and finished pods stay."""
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}
    is_mirror = "kubernetes.io/config.mirror" in pod["metadata"].get("annotations", {})
    return not (is_mirror or owners & {"DaemonSet", "Node"} or _is_finished(pod))


def is_static_pod_current(pod: Json, wanted: Json) -> bool:
    """Says whether a static pod's mirror is ready, and was made from the manifest that Talos holds."""
    talos_annotations = {
        key: value
        for key, value in wanted["metadata"].get("annotations", {}).items()
        if key.startswith("talos.dev/")
    }
    images = [[each["image"] for each in one["spec"]["containers"]] for one in (pod, wanted)]
    is_current = (
        talos_annotations.items() <= pod["metadata"].get("annotations", {}).items() and images[0] == images[1]
    )
    return is_current and condition_of(pod, "Ready").get("status") == "True"


def _is_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def _is_terminating_or_finished(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"] or _is_finished(pod)


def _pod_state(pod: Json) -> PodState:
    scheduled = condition_of(pod, "PodScheduled")
    # The others would only say that the pod is initializing.
    stuck = list(filter(_is_stuck, pod["status"].get("initContainerStatuses", ())))
    return PodState(
        name=pod["metadata"]["name"],
        unschedulable_reason=one_line(scheduled.get("message", "")),
        containers=tuple(map(container_state, stuck or pod["status"].get("containerStatuses", ()))),
    )


def _is_stuck(init_container: Json) -> bool:
    state = init_container.get("state", {})
    if "terminated" in state:
        return bool(state["terminated"]["exitCode"])
    if "waiting" in state:
        return bool(state["waiting"].get("reason") != "PodInitializing")
    return bool(init_container["restartCount"]) and not init_container.get("ready")


def container_state(container: Json) -> ContainerState:
    state = container.get("state", {})
    started = state.get("running", {}).get("startedAt")
    waiting = state.get("waiting", {})
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    last_line = (ended or {}).get("message", "").strip().rpartition("\n")[2]
    return ContainerState(
        name=container["name"],
        restarts=container["restartCount"],
        running_seconds=(datetime.now(UTC) - datetime.fromisoformat(started)).total_seconds()
        if started
        else None,
        waiting_reason=one_line(" ".join(filter(None, [waiting.get("reason"), waiting.get("message")]))),
        last_exit=one_line(f"exit code {ended['exitCode']} {last_line}") if ended else "",
    )


def condition_of(resource: Json, kind: str) -> Json:
    conditions: list[Json] = resource.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == kind), {})


def one_line(text: str) -> str:
    """Makes a text from a cluster safe to show: short, on one line, printable and without secrets.

    A tenant can write these texts, and they end up in the operator's terminal.
    """
    shown = text and redact_secrets(text[:2000])[:400]
    if not shown.isprintable():
        shown = "".join(each if each.isprintable() else " " for each in shown)
    return " ".join(shown.split())
