"""One turn of the autoscaler's loop, in the order of upstream's RunOnce."""

from collections.abc import Callable, Mapping, Sequence

import yaml

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.workloads.autoscaler import nodes
from tenantry.sandbox.workloads.autoscaler.cluster import Cluster
from tenantry.sandbox.workloads.autoscaler.options import Options
from tenantry.sandbox.workloads.autoscaler.provider import Provider, ProviderError
from tenantry.sandbox.workloads.autoscaler.scale_down import ScaleDown
from tenantry.sandbox.workloads.autoscaler.scale_up import best_option
from tenantry.sandbox.workloads.autoscaler.scheduling import NodeInfo, owner_kind, place
from tenantry.sandbox.workloads.autoscaler.state import Registry

# While every pending pod is younger, more are likely to come.
_NEW_POD_SECONDS = 2
_EXPENDABLE_BELOW = -10


class Autoscaler:
    def __init__(
        self, provider: Provider, cluster: Cluster, options: Options, log: Callable[[str], None]
    ) -> None:
        self._provider, self._cluster, self._options, self._log = provider, cluster, options, log
        self._registry = Registry(provider, cluster, options)
        self.scale_down = ScaleDown(provider, cluster, options)
        # Templates that were made of live nodes, with when.
        self._examples: dict[str, tuple[NodeInfo, float]] = {}
        self._grown_at = 0.0
        self._has_started = False

    async def run_once(self, now: float) -> None:
        live, registry = self._cluster.all("nodes"), self._registry
        pods = list(filter(_counts, self._cluster.all("pods")))
        try:
            await self._provider.refresh()
        except ProviderError as error:
            self._log(f"Failed to refresh cloud provider config: {error}")
            return
        if not self._has_started:
            await self._provider.gpu_label()
            await self.scale_down.release_all()
            self._has_started = True
        snapshot = [
            NodeInfo(node, [pod for pod in pods if pod["spec"].get("nodeName") == node["metadata"]["name"]])
            for node in live
        ]
        members = {
            each.name: group.id for each in snapshot if (group := await self._provider.group_of(each.node))
        }
        await registry.update(live, members, now)
        await self._cluster.write_status(self._status(now))
        await registry.remove_old_unregistered()
        if not registry.is_healthy:
            await self._cluster.report("ClusterUnhealthy", "Cluster is unhealthy", is_warning=True)
            return
        await registry.delete_failed()
        if await registry.fix_sizes(now):
            return
        templates = await self._templates(snapshot, members, now)
        snapshot = self._with_upcoming(snapshot, templates, now)
        pending = [pod for pod in pods if _is_unschedulable(pod) and not place(pod, snapshot)]
        created = (nodes.time_of(each["metadata"]["creationTimestamp"]) for each in pending)
        are_new = bool(pending) and min(created) + _NEW_POD_SECONDS > now
        if pending and not are_new:
            await self._scale_up(pending, templates, now)
        has_rested = now > self._grown_at + self._options.seconds("scale-down-delay-after-add")
        groups = {name: registry.groups[group] for name, group in members.items() if group in registry.groups}
        await self.scale_down.step(snapshot, groups, now, may_remove=has_rested and not are_new)

    async def _templates(
        self, snapshot: Sequence[NodeInfo], members: Mapping[str, str], now: float
    ) -> dict[str, NodeInfo]:
        """Prefers a live node of the group, then one that it had, and only then what the provider says."""
        options, daemon_sets, found = self._options, self._cluster.all("daemonsets"), {}
        for each in snapshot:
            if each.name in members and nodes.is_good_example(each.node, options, now):
                forced = daemon_sets if options.is_on("force-ds") else []
                self._examples[members[each.name]] = nodes.template_from(each, forced, options), now
        for name in self._registry.groups:
            example, seen = self._examples.get(name, (None, 0))
            if not example or seen + options.seconds("node-info-cache-expire-time") < now:
                given = NodeInfo(await self._provider.template(name, options.minor))
                example = nodes.template_from(given, daemon_sets, options)
            found[name] = example
        return found

    def _with_upcoming(
        self, snapshot: Sequence[NodeInfo], templates: Mapping[str, NodeInfo], now: float
    ) -> list[NodeInfo]:
        """Puts a template in the place of each node that is on its way, whether or not it has a Node."""
        growing = {
            name: state
            for name, state in self._registry.groups.items()
            if state.increase and state.upcoming > 0 and now >= state.backed_off_until
        }
        starting = {node for state in growing.values() for node in state.readiness.not_started}
        upcoming = [templates[name].copy() for name, state in growing.items() for _ in range(state.upcoming)]
        return [*(each for each in snapshot if each.name not in starting), *upcoming]

    async def _scale_up(self, pods: Sequence[Json], templates: Mapping[str, NodeInfo], now: float) -> None:
        option = best_option(
            pods, (each for each in self._registry.groups.values() if each.may_grow(now)), templates
        )
        if option is None:
            self._log(f"No expansion options for {len(pods)} pods")
            return
        state, delta = option
        name = state.group.id
        try:
            await self._provider.increase(name, delta)
        except ProviderError as error:
            await self._registry.back_off(
                state, "FailedToScaleUpGroup", f"Scale-up failed for group {name}: {error}", now
            )
            return
        self._registry.note_scale_up(state, delta, now)
        self._grown_at = now
        await self._cluster.report("ScaledUpGroup", f"Scale-up: group {name} size set to {state.target}")

    def _status(self, now: float) -> str:
        groups = [
            {
                "name": name,
                "health": {
                    "cloudProviderTarget": state.target,
                    "nodeCounts": {
                        "registered": {
                            "total": len(state.readiness.registered),
                            "ready": len(state.readiness.ready),
                        },
                        "unregistered": len(state.readiness.unregistered),
                    },
                },
                "scaleUp": {
                    "status": "Backoff"
                    if now < state.backed_off_until
                    else "InProgress"
                    if state.increase
                    else "NoActivity"
                },
            }
            for name, state in self._registry.groups.items()
        ]
        return yaml.safe_dump({"autoscalerStatus": "Running", "nodeGroups": groups})


def _counts(pod: Json) -> bool:
    has_ended = (
        pod["status"].get("phase") in ("Succeeded", "Failed") or "deletionTimestamp" in pod["metadata"]
    )
    return not has_ended and pod["spec"].get("priority", 0) >= _EXPENDABLE_BELOW


def _is_unschedulable(pod: Json) -> bool:
    """Goes by the real scheduler's verdict."""
    verdicts = (
        (each["type"], each["status"], each.get("reason")) for each in pod["status"].get("conditions", ())
    )
    return (
        not pod["spec"].get("nodeName")
        and owner_kind(pod) != "DaemonSet"
        and ("PodScheduled", "False", "Unschedulable") in verdicts
    )
