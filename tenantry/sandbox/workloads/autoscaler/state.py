"""Upstream's ClusterStateRegistry: what each group has, what is on its way, and what has failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.workloads.autoscaler import nodes
from tenantry.sandbox.workloads.autoscaler.cluster import Cluster
from tenantry.sandbox.workloads.autoscaler.options import Options
from tenantry.sandbox.workloads.autoscaler.provider import (
    CREATING,
    DELETING,
    Group,
    Instance,
    Provider,
    ProviderError,
)
from tenantry.sandbox.workloads.cloud_provider import has_taint

_INSTANCES_SECONDS = 120
_STARTUP_SECONDS = 15 * 60
_LONGEST_BACK_OFF_SECONDS = 30 * 60


@dataclass
class Readiness:
    """The names of a group's Nodes, and the instances that have none."""

    registered: list[str] = field(default_factory=list)
    ready: list[str] = field(default_factory=list)
    not_started: list[str] = field(default_factory=list)
    unready: list[str] = field(default_factory=list)
    unregistered: list[Instance] = field(default_factory=list)
    long_unregistered: list[Instance] = field(default_factory=list)


@dataclass
class GroupState:
    group: Group
    target: int = 0
    readiness: Readiness = field(default_factory=Readiness)
    instances: list[Instance] = field(default_factory=list)
    # The instances are kept for two minutes, unless the group is growing.
    instances_expire: float = 0
    unregistered_since: dict[str, float] = field(default_factory=dict)
    # Of the scale-up that is under way.
    increase: int = 0
    expected_by: float = 0
    back_off_seconds: float = 0
    backed_off_until: float = 0
    # The number of Nodes and the target, since when they have not agreed.
    mismatch: tuple[int, int, float] | None = None

    @property
    def upcoming(self) -> int:
        counted = self.readiness
        return self.target - len(counted.ready) - len(counted.unready) - len(counted.long_unregistered)

    @property
    def failed(self) -> list[Instance]:
        return [each for each in self.instances if each.state == CREATING and each.error]

    def may_grow(self, now: float) -> bool:
        counted = self.readiness
        missing = self.target - len(counted.long_unregistered) - self.increase - len(counted.ready)
        present = len(counted.ready) + len(counted.unready) + len(counted.not_started)
        return now >= self.backed_off_until and not is_too_many(missing, present)


def is_too_many(unready: int, present: int) -> bool:
    return unready > 3 and unready > 0.45 * present


class Registry:
    def __init__(self, provider: Provider, cluster: Cluster, options: Options) -> None:
        self._provider, self._cluster, self._options = provider, cluster, options
        self._patience = options.seconds("max-node-provision-time")
        self.groups: dict[str, GroupState] = {}
        self.is_healthy = True

    async def update(self, live: Sequence[Json], members: Mapping[str, str], now: float) -> None:
        """`members` has the group of each Node that is in one."""
        known = {each.id: each for each in await self._provider.groups()}
        self.groups = {name: self.groups.get(name) or GroupState(each) for name, each in known.items()}
        registered = {each["spec"].get("providerID", "") for each in live}
        for name, state in self.groups.items():
            await self._provider.require_default_options(name)
            state.group, seen = known[name], {each.id for each in state.failed}
            state.target = await self._provider.target_size(name)
            if state.increase or now >= state.instances_expire:
                state.instances = await self._provider.instances(name)
                state.instances_expire = now + _INSTANCES_SECONDS
            own = [each for each in live if members.get(each["metadata"]["name"]) == name]
            state.readiness = self._readiness_of(own, now)
            await self._note_unregistered(state, registered, now)
            await self._follow_scale_up(state, now)
            _note_mismatch(state, now)
            if state.increase and (new := [each for each in state.failed if each.id not in seen]):
                state.increase = max(state.increase - len(new), 0)
                problem = f"Failed adding {len(new)} nodes to group {name} due to {new[0].error}"
                await self.back_off(
                    state, "ScaleUpFailed", f"{problem}; source errors: {new[0].message}", now
                )
        self.is_healthy = not is_too_many(len(self._readiness_of(live, now).unready), len(live))

    def note_scale_up(self, state: GroupState, delta: int, now: float) -> None:
        state.target += delta
        state.increase += delta
        state.expected_by = now + self._patience

    async def back_off(self, state: GroupState, reason: str, message: str, now: float) -> None:
        if now >= state.backed_off_until:
            first = self._options.seconds("initial-node-group-backoff-duration")
            state.back_off_seconds = min(2 * state.back_off_seconds or first, _LONGEST_BACK_OFF_SECONDS)
        state.backed_off_until = now + state.back_off_seconds
        await self._cluster.report(reason, message, is_warning=True)

    async def remove_old_unregistered(self) -> None:
        for state in self.groups.values():
            if doomed := state.readiness.long_unregistered[: max(state.target - state.group.min, 0)]:
                await self._delete(state, doomed, "DeleteUnregistered")

    async def delete_failed(self) -> None:
        for state in self.groups.values():
            if state.failed:
                await self._delete(state, state.failed, "DeleteFailed")

    async def fix_sizes(self, now: float) -> bool:
        """Lowers each target that has long been above what its group has. Says whether there was one."""
        mismatches = {name: state.mismatch for name, state in self.groups.items() if state.mismatch}
        lacking = {
            name: present - target
            for name, (present, target, since) in mismatches.items()
            if present < target and since + self._patience < now
        }
        for name, delta in lacking.items():
            await self._provider.decrease_target(name, delta)
        return bool(lacking)

    def _readiness_of(self, live: Sequence[Json], now: float) -> Readiness:
        counted = Readiness()
        for node in live:
            counted.registered.append(name := node["metadata"]["name"])
            if has_taint(node, nodes.TO_BE_DELETED):
                continue
            if nodes.is_ready(node, self._options):
                counted.ready.append(name)
            elif nodes.time_of(node["metadata"]["creationTimestamp"]) + _STARTUP_SECONDS > now:
                counted.not_started.append(name)
            else:
                counted.unready.append(name)
        return counted

    async def _note_unregistered(self, state: GroupState, registered: set[str], now: float) -> None:
        expected = (each for each in state.instances if each.state != DELETING and not each.error)
        absent = {each.id: each for each in expected if each.id not in registered}
        state.unregistered_since = {each: state.unregistered_since.get(each, now) for each in absent}
        for instance in absent.values():
            if await self._provider.group_of(instance.as_node()):
                is_old = state.unregistered_since[instance.id] + self._patience < now
                counted = state.readiness
                (counted.long_unregistered if is_old else counted.unregistered).append(instance)

    async def _follow_scale_up(self, state: GroupState, now: float) -> None:
        if state.upcoming <= 0:
            state.increase = 0
        elif state.increase and state.expected_by < now:
            name, increase, state.increase = state.group.id, state.increase, 0
            await self.back_off(
                state, "ScaleUpTimedOut", f"Nodes added to group {name} failed to register", now
            )
            try:
                await self._provider.decrease_target(name, -increase)
            except ProviderError as error:
                await self._cluster.report("FailedToRevertScaleUp", str(error), is_warning=True)

    async def _delete(self, state: GroupState, instances: Sequence[Instance], reason: str) -> None:
        state.instances_expire, names = 0, ", ".join(each.id for each in instances)
        try:
            await self._provider.delete(state.group.id, [each.as_node() for each in instances])
        except ProviderError as error:
            await self._cluster.report(
                f"{reason}Failed", f"Failed to remove {names}: {error}", is_warning=True
            )
        else:
            state.target = await self._provider.target_size(state.group.id)
            await self._cluster.report(reason, f"Removed {names}")


def _note_mismatch(state: GroupState, now: float) -> None:
    counted, before = state.readiness, state.mismatch
    present, awaited = len(counted.registered), len(counted.unregistered) + len(counted.long_unregistered)
    if not (present or awaited) or state.target - awaited <= present <= state.target:
        state.mismatch = None
    elif not before or before[:2] != (present, state.target):
        state.mismatch = present, state.target, now
