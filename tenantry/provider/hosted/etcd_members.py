"""Changes a hosted etcd's members one at a time, with etcd healthy before and after.

Each step starts from what is live, so the next run finishes or reverts the work of one that was killed.
"""

from collections.abc import Callable, Sequence

from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.waiting import WARNING, TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health import etcd as health
from tenantry.fleet.health.etcd import Condition, MemberState, VolumeSpec
from tenantry.hosted_programs.etcd_api import Member
from tenantry.provider.hosted.etcd_volumes import replace_volume
from tenantry.provider.rollout.steps import Steps

_THREE_AGAIN = "Set `controlPlane.count: 3` for one run"


class Members:
    def __init__(self, etcd: HostedEtcd, count: int, volume: VolumeSpec, steps: Steps) -> None:
        self._etcd, self._count, self._volume, self._steps = etcd, count, volume, steps
        self._wanted = health.member_names(count)
        # What was done to which member. Nothing is tried twice, so a cure that fails ends at the deadline.
        self._done: set[tuple[str, str]] = set()

    def start(self, heading: str, order: Callable[[MemberState], None]) -> None:
        """Returns once a member is healthy. If all are empty, it gives the order to the first.

        The others join that one. Orders to several could be cut short, and would then allow two clusters.
        """

        def problems() -> Sequence[str]:
            wanted = self._etcd.members(self._count)[: self._count]
            if any(each.is_healthy for each in wanted):
                return []
            if restarting := self._restart_failed(wanted):
                return restarting
            if all(each.is_empty for each in wanted):
                order(wanted[0])
            return [each.problem for each in wanted if not each.is_empty] or ["etcd is starting"]

        self._steps.wait(heading, problems)

    def shrink(self) -> None:
        """Takes the unwanted members out of etcd. Call it before their pods are stopped."""
        self._steps.wait("etcd did not shrink, so its pods were left as they are,", self._shrink)

    def settle(self) -> None:
        """Returns once the wanted members, and no others, are healthy and run the released pod."""
        self._steps.wait("etcd was not healthy", self._settle)
        self._steps.retry("etcd did not take writes again", self._free_space)

    def _shrink(self) -> Sequence[str]:
        members = self._etcd.members(self._count)
        staying, leaving = members[: self._count], members[self._count :]
        if not (leaving and any(each.may_have_data for each in members)):
            return []
        if not all(each.is_healthy for each in staying):
            return health.problems(members, self._etcd.tenant)
        listed = self._listed(staying[0])
        voters = sorted(name for name, each in listed.items() if not each.is_learner)
        if voters == self._wanted:
            return []
        if staying[0].has_deleted_claim:
            raise TenantryError(
                f"etcd does not shrink to {staying[0].name}, since its claim was deleted. {_THREE_AGAIN}, "
                "which gives it a new volume."
            )
        # It could come back as a voter behind this run's back.
        if joining := [each.problem for each in leaving if each.is_empty]:
            return joining
        # A member that is down goes first, since the others are the quorum.
        healthy = {each.name for each in leaving if each.is_healthy}
        leaver = min((name for name in voters if name not in self._wanted), key=lambda name: name in healthy)
        if leaver in healthy:
            with self._etcd.api(leaver) as api:
                if api.status().get("leader") == listed[leaver].id:
                    api.pass_leadership(listed[staying[0].name])
        with self._etcd.api(staying[0].name) as api:
            api.remove(listed[leaver])
        return self._did("taking out", leaver)

    def _settle(self) -> Sequence[str]:
        released = self._etcd.objects.member_set()
        if released is None:
            raise TenantryError(
                f"etcd's StatefulSet is gone from namespace {self._etcd.objects.namespace}. To put it back, "
                f"run: tenantry up {self._etcd.tenant} --refresh"
            )
        if released.replicas < self._count:
            self._etcd.objects.scale(self._count)
        if released.replicas < self._count or not released.is_observed:
            return ["its StatefulSet has changed, and its controller has not seen that"]
        members = self._etcd.members(self._count)
        wanted, others = members[: self._count], members[self._count :]
        if all(each.is_empty for each in wanted) and not any(each.may_have_data for each in others):
            raise TenantryError(health.restore_needed(self._etcd.tenant))
        healthy = next((each for each in wanted if each.is_healthy), None)
        return (
            (self._mend_membership(healthy, wanted) if healthy else [])
            or self._restart_failed(wanted)
            or (self._promote_learner(healthy, wanted) if healthy else _stopped_voters(wanted, others))
            or health.problems(wanted, self._etcd.tenant)
            or [f"{each.name} is not ready" for each in wanted if not (each.pod and each.pod.is_ready)]
            or self._delete_leftovers(others)
            or self._renew(wanted)
        )

    def _mend_membership(self, healthy: MemberState, wanted: Sequence[MemberState]) -> Sequence[str]:
        listed = self._listed(healthy)
        if unwanted := sorted(listed.keys() - {*self._wanted}):
            with self._etcd.api(healthy.name) as api:
                api.remove(listed[unwanted[0]])
            return [f"taking out {unwanted[0]}"]
        for each in _unhealthy_with_data(wanted):
            # An earlier run took it out, and a majority has gone on without it.
            if each.name not in listed and self._is_new("rejoining", each.name):
                replace_volume(self._etcd, each)
                return self._did("rejoining", each.name)
        return []

    def _promote_learner(self, healthy: MemberState, wanted: Sequence[MemberState]) -> Sequence[str]:
        # Two voters are worse than one, so the second waits until the third can follow.
        if any(each.condition in (Condition.ABSENT, Condition.SILENT) for each in wanted):
            return []
        candidates = _unhealthy_with_data(wanted)
        listed = self._listed(healthy) if candidates else {}
        for each in candidates:
            if (entry := listed.get(each.name)) and entry.is_learner:
                try:
                    with self._etcd.api(healthy.name) as api:
                        api.promote(entry)
                except TemporaryError as error:
                    return [each.problem, str(error)]
                return self._did("promoting", each.name)
        return []

    def _restart_failed(self, wanted: Sequence[MemberState]) -> Sequence[str]:
        """Restarts a member that serves nobody, if a new pod may mend it. That costs no quorum."""
        for each in wanted:
            pod = each.pod
            if not pod or pod.is_deleted or pod.is_ready or each.is_healthy:
                continue
            if not (pod.is_outdated or (pod.has_ended and self._is_new("restarting", each.name))):
                continue
            if each.has_deleted_claim and each.may_have_data and not any(one.is_healthy for one in wanted):
                return [
                    each.problem,
                    f"{each.name} is not restarted, since its claim was deleted and its data end with its "
                    f"pod. To give them up, run: tenantry restore {self._etcd.tenant}",
                ]
            self._etcd.objects.delete_pod(each.name, pod)
            return self._did("restarting", each.name)
        return []

    def _delete_leftovers(self, others: Sequence[MemberState]) -> Sequence[str]:
        """Deletes the claims of former members. etcd has just been seen to be healthy without them."""
        for each in others:
            if each.claim and not each.claim.is_deleted:
                self._etcd.objects.delete_claim(each.name, each.claim)
        if others:
            self._etcd.objects.scale(self._count)
        return [f"{each.name} is being deleted" for each in others]

    def _renew(self, wanted: Sequence[MemberState]) -> Sequence[str]:
        """Replaces one volume or pod that is not as released. All members are healthy."""
        for each in reversed(wanted):
            if each.has_deleted_claim and self._count == 1:
                raise TenantryError(
                    f"The claim of {each.name} was deleted, and etcd's data end with its pod. Run: tenantry "
                    f"backup {self._etcd.tenant} && tenantry restore {self._etcd.tenant} --force"
                )
            misfits = each.claim and not each.claim.spec.fits(self._volume)
            if self._count > 1 and (each.has_deleted_claim or misfits):
                if not self._is_new("replacing the volume of", each.name):
                    raise TenantryError(f"The new claim of {each.name} is not as its StatefulSet asks for.")
                replace_volume(self._etcd, each)
                return self._did("replacing the volume of", each.name)
            if each.pod and each.pod.is_outdated:
                self._etcd.objects.delete_pod(each.name, each.pod)
                return self._did("restarting", each.name)
        return []

    def _free_space(self) -> None:
        """An etcd that has passed its quota takes no writes, even with room again, until it is told to."""
        with self._etcd.api(self._wanted[0]) as api:
            full = api.full_members()
        for name in self._wanted if full else ():
            with self._etcd.api(name, is_slow=True) as api:
                api.defragment()
                status = api.status()
            # It refuses the write that would pass the quota, so a full one is just below that.
            if int(status["dbSize"]) > 0.9 * int(status["dbSizeQuota"]):
                raise TenantryError(
                    "etcd is full, and takes no writes. It may use a quarter of its volume, up to 8Gi: raise "
                    "`management.hosting.volumeSize` in fleet.yaml. Or delete objects, which still works, "
                    "and run again after half an hour, when etcd has dropped their history."
                )
        for member_id in full:
            with self._etcd.api(self._wanted[0]) as api:
                api.allow_writes(member_id)
        if full:
            self._steps.progress(f"{WARNING}etcd was full. It has room now, and takes writes again")

    def _listed(self, asked: MemberState) -> dict[str, Member]:
        """Returns etcd's own list, by the name in each URL: a member that has not started has no other."""
        with self._etcd.api(asked.name) as api:
            members = api.members()
        return {health.member_at(each.peer_url): each for each in members}

    def _is_new(self, action: str, name: str) -> bool:
        return (action, name) not in self._done

    def _did(self, action: str, name: str) -> list[str]:
        if self._is_new(action, name):
            self._steps.progress(f"{action} {name}")
            self._steps.reset_deadline()
        self._done.add((action, name))
        return [f"{action} {name}"]


def _unhealthy_with_data(members: Sequence[MemberState]) -> list[MemberState]:
    return [each for each in members if each.pod and each.pod.is_prepared and not each.is_healthy]


def _stopped_voters(wanted: Sequence[MemberState], others: Sequence[MemberState]) -> Sequence[str]:
    """Explains a quorum that was lost as the StatefulSet shrank without a run, which took nobody out."""
    if not (names := [each.name for each in others if each.may_have_data]):
        return []
    volumes = f"its quorum may be on the volumes of {' and '.join(names)}. {_THREE_AGAIN}"
    return [*(each.problem for each in wanted), volumes]
