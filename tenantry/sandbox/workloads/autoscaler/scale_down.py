"""Finds the nodes that are not needed, and in time taints, drains and deletes them."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Json, KubernetesError
from tenantry.sandbox.workloads.autoscaler import nodes
from tenantry.sandbox.workloads.autoscaler.cluster import Cluster
from tenantry.sandbox.workloads.autoscaler.options import Options
from tenantry.sandbox.workloads.autoscaler.provider import Provider, ProviderError
from tenantry.sandbox.workloads.autoscaler.scheduling import (
    NodeInfo,
    is_fixed,
    owner_kind,
    place,
    selects,
    total_requests,
)
from tenantry.sandbox.workloads.autoscaler.state import GroupState
from tenantry.sandbox.workloads.cloud_provider import has_taint

_ANNOTATIONS = "cluster-autoscaler.kubernetes.io"
_CONTROLLERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")
_THRESHOLD = 0.5
_MOST_AT_ONCE = 10
_EVICTION_SECONDS = 120


class ScaleDown:
    def __init__(self, provider: Provider, cluster: Cluster, options: Options) -> None:
        self._provider, self._cluster, self._options = provider, cluster, options
        self._unneeded_since: dict[str, float] = {}
        # By node, with its group and whether it has pods to evict.
        self.removals: dict[str, tuple[asyncio.Task[None], str, bool]] = {}

    async def release_all(self) -> None:
        """Takes back the taints that an earlier process has left."""
        for node in self._cluster.all("nodes"):
            if has_taint(node, nodes.TO_BE_DELETED) and await self._provider.group_of(node):
                await self._cluster.update_node(node["metadata"]["name"], _release)

    async def step(
        self, snapshot: Sequence[NodeInfo], groups: Mapping[str, GroupState], now: float, *, may_remove: bool
    ) -> None:
        """`groups` is by the names of the Nodes that are in one."""
        self.removals = {name: each for name, each in self.removals.items() if not each[0].done()}
        unneeded = self._unneeded(snapshot, groups)
        self._unneeded_since = {name: self._unneeded_since.get(name, now) for name in unneeded}
        going = Counter(group for _, group, _ in self.removals.values())
        for each in (each for each in snapshot if each.name in groups and each.name not in self.removals):
            state, is_unneeded = groups[each.name], each.name in unneeded
            has_spare = state.target - going[state.group.id] > state.group.min
            if may_remove and is_unneeded and has_spare and self._is_due(each, now):
                task = background.start(self._remove(each, state.group.id))
                self.removals[each.name] = task, state.group.id, not all(map(is_fixed, each.pods))
                going[state.group.id] += 1
            elif is_unneeded != has_taint(each.node, nodes.CANDIDATE):
                effect = "PreferNoSchedule" if is_unneeded else ""
                with suppress(KubernetesError):
                    await self._cluster.update_node(each.name, partial(_set_taint, nodes.CANDIDATE, effect))

    def _is_due(self, info: NodeInfo, now: float) -> bool:
        wait = "unneeded" if nodes.is_ready(info.node, self._options) else "unready"
        is_draining = any(has_pods for _, _, has_pods in self.removals.values())
        return (
            self._unneeded_since[info.name] + self._options.seconds(f"scale-down-{wait}-time") < now
            and len(self.removals) < _MOST_AT_ONCE
            and (all(map(is_fixed, info.pods)) or not is_draining)
        )

    def _unneeded(self, snapshot: Sequence[NodeInfo], groups: Mapping[str, GroupState]) -> list[str]:
        """Takes nodes away one by one, the emptiest first, for as long as their pods fit on the rest."""
        left, found = {id(each): each.copy() for each in snapshot}, []
        for each in sorted(snapshot, key=lambda each: len(each.pods)):
            if not ((state := groups.get(each.name)) and state.target > state.group.min):
                continue
            rest = {key: other.copy() for key, other in left.items() if key != id(each)}
            moving = [pod for pod in left[id(each)].pods if not is_fixed(pod)]
            if self._is_candidate(each) and all(
                self._may_move(pod) and place(pod, rest.values()) for pod in moving
            ):
                left = rest
                found.append(each.name)
        return found

    def _is_candidate(self, info: NodeInfo) -> bool:
        annotations = info.node["metadata"].get("annotations", {})
        if has_taint(info.node, nodes.TO_BE_DELETED) or (
            annotations.get(f"{_ANNOTATIONS}/scale-down-disabled") == "true"
        ):
            return False
        if not (
            self._options.is_on("scale-down-unready-enabled") or nodes.is_ready(info.node, self._options)
        ):
            return False
        ignores = self._options.is_on("ignore-daemonsets-utilization")
        ignored = total_requests(pod for pod in info.pods if ignores and owner_kind(pod) == "DaemonSet")
        asked, has = total_requests(info.pods) - ignored, info.amounts("allocatable") - ignored
        return all(asked[name] < _THRESHOLD * has[name] for name in ("cpu", "memory"))

    def _may_move(self, pod: Json) -> bool:
        metadata = pod["metadata"]
        budgets = [
            each
            for each in self._cluster.all("poddisruptionbudgets")
            if each["metadata"]["namespace"] == metadata["namespace"]
            and selects(each["spec"].get("selector", {}), metadata.get("labels", {}))
        ]
        if not all(each["status"].get("disruptionsAllowed") for each in budgets):
            return False
        if verdict := metadata.get("annotations", {}).get(f"{_ANNOTATIONS}/safe-to-evict"):
            return bool(verdict == "true")
        is_system = metadata["namespace"] == "kube-system" and not budgets
        has_local_data = any(
            "hostPath" in each or ("emptyDir" in each and each["emptyDir"].get("medium") != "Memory")
            for each in pod["spec"].get("volumes", ())
        )
        return (
            owner_kind(pod) in _CONTROLLERS
            and not (is_system and self._options.is_on("skip-nodes-with-system-pods"))
            and not has_local_data
        )

    async def _remove(self, info: NodeInfo, group: str) -> None:
        try:
            await self._cluster.update_node(info.name, _condemn)
            await asyncio.sleep(self._options.seconds("node-delete-delay-after-taint"))
            await self._drain(info.name)
            await self._provider.delete(group, [info.node])
        except (KubernetesError, ProviderError, TimeoutError) as error:
            with suppress(KubernetesError):
                await self._cluster.update_node(info.name, _release)
                problem = f"failed to delete node {info.name}: {error or 'its pods remain'}"
                await self._cluster.report("ScaleDownFailed", problem, is_warning=True)
        else:
            with suppress(KubernetesError):
                await self._cluster.report("ScaleDown", f"Scale-down: node {info.name} removed")

    async def _drain(self, node: str) -> None:
        on_it = (each for each in self._cluster.all("pods") if each["spec"].get("nodeName") == node)
        pods = [each for each in on_it if not is_fixed(each)]
        async with asyncio.timeout(_EVICTION_SECONDS):
            for pod in pods:
                await self._cluster.evict(pod)
            for pod in pods:
                while not await self._cluster.is_gone(pod):
                    await asyncio.sleep(0.5)


def _set_taint(key: str, effect: str, spec: Json) -> None:
    """Without an effect, it removes the taint."""
    added = [{"key": key, "value": str(int(time.time())), "effect": effect}] if effect else []
    spec["taints"] = [*(each for each in spec.get("taints", ()) if each["key"] != key), *added]


def _condemn(spec: Json) -> None:
    _set_taint(nodes.TO_BE_DELETED, "NoSchedule", spec)
    spec["unschedulable"] = True


def _release(spec: Json) -> None:
    _set_taint(nodes.TO_BE_DELETED, "", spec)
    spec["unschedulable"] = False
