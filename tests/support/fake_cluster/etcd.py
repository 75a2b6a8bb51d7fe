"""etcd's membership: quorum, learners, and the changes that etcd refuses."""

from dataclasses import dataclass
from itertools import count

from tenantry.clients.waiting import TemporaryError

LEARNING_SECONDS = 4


@dataclass(eq=False)
class EtcdMember:
    """Stands both in etcd's list and on its machine's disk. Either can lose it while the other keeps it."""

    etcd: "Etcd"
    id: str
    machine: object
    is_learner: bool
    added_at: float
    # A fault: its process stays down until the machine boots again.
    has_crashed_in_boot: int = 0
    # etcd learns its name only once it runs.
    has_started: bool = True

    @property
    def is_running(self):
        machine = self.machine
        is_started = (
            machine.etcd_member is self and machine.is_up and machine.boots != self.has_crashed_in_boot
        )
        return is_started and self in self.etcd.members

    @property
    def is_healthy(self):
        """Talos checks by a read that needs a quorum, and that no learner serves."""
        return self.is_running and not self.is_learner and self.etcd.has_quorum


class Etcd:
    """One etcd cluster. Each bootstrap starts another."""

    def __init__(self, clock, first_machine, data):
        self._clock, self._ids = clock, count(1)
        self.data = data
        self.members = []
        self._add(first_machine, is_learner=False)

    @property
    def voters(self):
        return [each for each in self.members if not each.is_learner]

    @property
    def has_quorum(self):
        return _is_majority(self.voters)

    def tick(self):
        for each in self.members:
            has_caught_up = each.is_learner and self._clock.monotonic() >= each.added_at + LEARNING_SECONDS
            if has_caught_up and each.is_running and self.has_quorum:
                each.is_learner = False

    def try_to_join(self, machine):
        """etcd takes one learner at a time, at a new address, and only while every voter is connected."""
        if all(
            each.is_running and not each.is_learner and each.machine.inner_address != machine.inner_address
            for each in self.members
        ):
            self._add(machine, is_learner=True)

    def remove(self, member):
        if not self.has_quorum:
            raise TemporaryError("etcdserver: request timed out")
        if member.is_running and not _is_majority([each for each in self.voters if each is not member]):
            raise TemporaryError("etcdserver: unhealthy cluster")
        self.members.remove(member)

    def _add(self, machine, is_learner):
        machine.etcd_member = EtcdMember(
            self, f"{next(self._ids):x}", machine, is_learner, self._clock.monotonic()
        )
        self.members.append(machine.etcd_member)


def _is_majority(voters):
    return 2 * sum(each.is_running for each in voters) > len(voters)
