"""How the autoscaler judges a Node, and makes a template of one."""

from collections.abc import Sequence
from datetime import datetime

from tenantry.sandbox.kubernetes import client
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.workloads.autoscaler.options import Options
from tenantry.sandbox.workloads.autoscaler.scheduling import NodeInfo, is_fixed
from tenantry.sandbox.workloads.cloud_provider import SHUTDOWN, UNINITIALIZED, has_taint

TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
_NOT_READY = "node.kubernetes.io/not-ready"
_STABLE_SECONDS = 60


def time_of(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def is_ready(node: Json, options: Options) -> bool:
    return client.is_ready(node) and not any(
        has_taint(node, key) for key in (_NOT_READY, *options.startup_taints)
    )


def is_good_example(node: Json, options: Options, now: float) -> bool:
    changes = (time_of(each["lastTransitionTime"]) for each in node["status"].get("conditions", ()))
    return (
        is_ready(node, options)
        and max(changes) + _STABLE_SECONDS < now
        and not (node["spec"].get("unschedulable") or has_taint(node, TO_BE_DELETED))
    )


def template_from(example: NodeInfo, daemon_sets: Sequence[Json], options: Options) -> NodeInfo:
    """Returns a fresh node like the example, with a pod of each of these DaemonSets that it lacks."""
    passing = {TO_BE_DELETED, CANDIDATE, UNINITIALIZED, SHUTDOWN["key"], *options.startup_taints}
    taints = [
        each
        for each in example.node["spec"].get("taints", ())
        if not (each["key"] in passing or each["key"].startswith("node.kubernetes.io/"))
    ]
    labels = {**example.node["metadata"].get("labels", {}), "kubernetes.io/hostname": "template-node"}
    node = {
        **example.node,
        "metadata": {"name": "template-node", "labels": labels},
        "spec": {"taints": taints},
    }
    template = NodeInfo(node, list(filter(is_fixed, example.pods)))
    running = {owner["uid"] for pod in template.pods for owner in pod["metadata"]["ownerReferences"]}
    wanted = (each["spec"]["template"] for each in daemon_sets if each["metadata"]["uid"] not in running)
    template.pods += filter(template.admits, wanted)
    return template
