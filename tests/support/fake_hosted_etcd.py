"""A hosted etcd with its StatefulSet's controller, on a simulated clock. Empty members run the real logic.

It stands for HostedEtcd and for its `objects`. Pods move on by one step each time that a run sleeps.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from tenantry.clients.hosted.etcd_objects import MemberSet
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.etcd import Condition, MemberPod, MemberState, VolumeClaim, member_names
from tenantry.hosted_programs.etcd_api import EtcdError, Member
from tenantry.hosted_programs.etcd_empty_member import EmptyMember
from tests.support.clock import SimulatedClock
from tests.support.fake_cluster.cluster import Killed

BAD_IMAGE = "an image that does not start"
_ids = map(str, count())


def _url(name):
    return f"https://{name}.etcd:2380"


@dataclass(eq=False)
class Raft:
    """One cluster of etcd, and its API."""

    world: "FakeHostedEtcd"
    content: str
    entries: dict = field(default_factory=dict)

    def running(self):
        held = (self.world.data_of(name) for name in self.world.pods if self.world.runs(name))
        return {member_id for raft, member_id in held if raft is self and member_id in self.entries}

    def has_quorum(self, *, without=None):
        voters = {each.id for each in self.entries.values() if not each.is_learner} - {without}
        return 2 * len(voters & self.running()) > len(voters)

    def members(self):
        if not self.has_quorum():
            raise EtcdError("request timed out")
        return list(self.entries.values())

    def add(self, peer_url, *, as_learner):
        member = Member(next(_ids), "", peer_url, as_learner)
        self.entries[member.id] = member
        return list(self.entries.values())

    def promote(self, member):
        if member.id not in self.running():
            raise EtcdError("can only promote a learner member which is in sync with leader")
        self.entries[member.id] = replace(member, is_learner=False)
        self.world.wrote("promote")

    def remove(self, member):
        if not (self.has_quorum() and self.has_quorum(without=member.id)):
            raise EtcdError("unhealthy cluster")
        del self.entries[member.id]
        self.world.wrote("remove")

    def status(self):
        return {}

    def full_members(self):
        return []


class _Volume:
    def __init__(self, world, name):
        self._world, self.name, self.peer_url = world, name, _url
        self.hosts = dict.fromkeys(member_names(3))

    def clear(self):
        pass

    def configure(self, peer_urls, *, is_new_cluster=False):
        world = self._world
        self._hold(self._found("", peer_urls.values()) if is_new_cluster else world.serving())

    def restore(self, snapshot):
        self._hold(self._found(snapshot, [_url(self.name)]))

    def _found(self, content, peer_urls):
        raft = Raft(self._world, content)
        for each in peer_urls:
            raft.add(each, as_learner=False)
        self._world.clusters.append(raft)
        return raft

    def _hold(self, raft):
        (own,) = (each.id for each in raft.entries.values() if each.peer_url == _url(self.name))
        self._world.data[self._world.claims[self.name].uid] = raft, own


class FakeHostedEtcd(SimulatedClock):
    tenant, namespace = "acme", "hosted-acme"

    def __init__(self):
        super().__init__()
        self.objects = self
        self.released = self.draft = self.image = None
        self.pods, self.claims, self.data, self.clusters = {}, {}, {}, []
        self._images, self._empty = {}, {}
        # The members whose node does not answer, and those whose node is down.
        self.unreachable, self.down = set(), set()
        self.generation, self.may_expand = 0, True
        # What runs have changed, and after how many of those changes one is killed.
        self.writes, self.kill_after, self._is_controller = [], None, False
        # How often no cluster was serving.
        self.gaps = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def wrote(self, what):
        self.gaps += not self.serving()
        if not self._is_controller:
            self.writes.append(what)
            if len(self.writes) == self.kill_after:
                raise Killed

    def data_of(self, name):
        return self.data.get(self.claims[name].uid) if name in self.claims else None

    def runs(self, name):
        pod = self.pods[name]
        is_started = pod.is_prepared and self._images[pod.uid] != BAD_IMAGE
        return is_started and not pod.is_deleted and name not in self.down

    def is_healthy(self, name):
        if name not in self.pods or not self.runs(name):
            return False
        raft, own = self.data_of(name)
        return own in raft.entries and not raft.entries[own].is_learner and raft.has_quorum()

    def serving(self):
        return next((self.data_of(name)[0] for name in self.pods if self.is_healthy(name)), None)

    def lose_volumes(self, *names):
        for name in names:
            del self.claims[name], self.pods[name]
        self.pass_time()

    def release(self, replicas, volume, kubernetes, image):
        assert not self.released or self.released.volume == volume, "a StatefulSet's claims are immutable"
        self.generation += not self.released or self.released.kubernetes != kubernetes
        self.released, self.image = MemberSet(replicas, volume, kubernetes, is_observed=True), image
        self.wrote("release")

    def pass_time(self):
        for _ in range(10):
            self.sleep(1)

    def sleep(self, seconds, interrupt=None):
        self._is_controller = True
        for name in member_names(3):
            if name not in self.down:
                self._advance(name)
            self.gaps += not self.serving()
        self._is_controller = False
        return super().sleep(seconds, interrupt)

    def _advance(self, name):
        pod, claim = self.pods.get(name), self.claims.get(name)
        is_wanted = self.released and name in member_names(self.released.replicas)
        if pod and pod.is_deleted:
            del self.pods[name]
        elif pod and self.released and not is_wanted:
            self.pods[name] = replace(pod, is_deleted=True)
        elif pod and not pod.is_prepared:
            if self.data_of(name) or self._empty[pod.uid].try_to_join():
                self.pods[name] = replace(pod, is_prepared=True)
        elif not pod and claim and claim.is_deleted:
            del self.claims[name]
        elif not pod and is_wanted:
            self.claims.setdefault(name, VolumeClaim(next(_ids), self.released.volume))
            pod = self.pods[name] = MemberPod(next(_ids))
            self._images[pod.uid] = self.image
            self._empty[pod.uid] = EmptyMember(_Volume(self, name), _Service(self))

    def members(self, count=0):
        wanted = member_names(max(count, self.released.replicas if self.released else 0))
        return [self._state(name) for name in sorted({*wanted, *self.pods, *self.claims})]

    def _state(self, name):
        pod, claim, is_healthy = self.pods.get(name), self.claims.get(name), self.is_healthy(name)
        if not pod or pod.is_deleted or name in self.unreachable | self.down:
            condition = Condition.SILENT if claim else Condition.ABSENT
        elif pod.is_prepared:
            condition = Condition.HEALTHY if is_healthy else Condition.UNHEALTHY
        else:
            # With data, `prepare-member` ends without listening.
            condition = Condition.SILENT if self.data_of(name) else Condition.EMPTY
        if pod:
            pod = replace(pod, is_ready=is_healthy, is_outdated=self._images[pod.uid] != self.image)
        problem = "" if condition is Condition.HEALTHY else f"{name} is {condition.name.lower()}"
        return MemberState(name, condition, problem, pod, claim)

    @contextmanager
    def api(self, member):
        with _as_temporary():
            if member not in self.pods or not self.runs(member):
                raise EtcdError("nothing listens at its port")
            yield self.data_of(member)[0]

    def snapshot(self, target):
        if not self.serving():
            raise TemporaryError("No member of etcd is healthy.")
        target.write_text(self.serving().content)

    def bootstrap(self, member):
        with _as_temporary():
            self._empty[self.pods[member].uid].bootstrap()
        self.wrote("bootstrap")

    def restore(self, member, snapshot):
        with _as_temporary():
            self._empty[self.pods[member].uid].restore(snapshot.read_text())
        self.wrote("restore")

    def member_set(self):
        return self.released

    def servers_generation(self):
        return self.generation

    def delete_pod(self, member, pod):
        if member in self.pods and self.pods[member].uid == pod.uid:
            self.pods[member] = replace(self.pods[member], is_deleted=True)
        self.wrote(f"delete pod {member}")

    def delete_claim(self, member, claim):
        if member in self.claims and self.claims[member].uid == claim.uid:
            self.claims[member] = replace(self.claims[member], is_deleted=True)
        self.wrote(f"delete claim {member}")

    def grow_claim(self, member, size):
        if not self.may_expand:
            raise TenantryError("the storage class does not allow expansion")
        claim = self.claims[member]
        self.claims[member] = replace(claim, spec=replace(claim.spec, size=size))
        self.wrote("grow claim")

    def mark_claim(self, member, claim, restore):
        self.claims[member] = replace(claim, restore=restore)
        self.wrote("mark claim")

    def scale(self, replicas):
        self.released = replace(self.released, replicas=replicas)

    def restart_clients(self):
        self.wrote("restart clients")

    def draft_member_set(self, volume):
        self.draft = replace(self.released, volume=volume)
        self.wrote("draft")

    def apply_draft(self):
        if self.draft:
            self.released = None
            self.wrote("delete StatefulSet")
            self.released, self.draft = self.draft, None


class _Service:
    """Leads to the cluster that has healthy members."""

    def __init__(self, world):
        self._world = world

    def __getattr__(self, call):
        if not (raft := self._world.serving()):
            raise EtcdError("connection refused")
        return getattr(raft, call)


@contextmanager
def _as_temporary():
    try:
        yield
    except EtcdError as error:
        raise TemporaryError(str(error)) from error
