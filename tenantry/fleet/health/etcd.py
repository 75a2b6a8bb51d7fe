"""What is seen of a hosted etcd, and what it means."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tenantry.fleet.plan.hosted.names import hosting_namespace


class Condition(Enum):
    # It serves reads that a majority has confirmed.
    HEALTHY = auto()
    # It has said that it does not, or its node has said that it has ended.
    UNHEALTHY = auto()
    # It has said that it has no data, and waits to join a cluster or to be given one.
    EMPTY = auto()
    # It does not run, and has no volume.
    ABSENT = auto()
    # Nothing is known. It may be healthy, or have data with which it would be.
    SILENT = auto()


@dataclass(frozen=True)
class VolumeSpec:
    size: int
    # Empty for the cluster's default class.
    storage_class: str = ""

    def has_class_of(self, wanted: "VolumeSpec") -> bool:
        return wanted.storage_class in ("", self.storage_class)

    def fits(self, wanted: "VolumeSpec") -> bool:
        return self.has_class_of(wanted) and self.size >= wanted.size


@dataclass(frozen=True)
class VolumeClaim:
    uid: str
    spec: VolumeSpec
    # Whether it was deleted, and only its pod keeps it.
    is_deleted: bool = False
    # The restore that found it empty, and was about to fill it.
    restore: str = ""


@dataclass(frozen=True)
class MemberPod:
    uid: str
    # Whether it is past `prepare-member`, and so has data.
    is_prepared: bool = False
    is_ready: bool = False
    # Whether its StatefulSet would make another.
    is_outdated: bool = False
    # Whether etcd has ended, and waits to be started again.
    has_ended: bool = False
    is_deleted: bool = False


@dataclass(frozen=True)
class MemberState:
    name: str
    condition: Condition
    # A sentence that starts with its name. Empty if it is healthy.
    problem: str = ""
    pod: MemberPod | None = None
    claim: VolumeClaim | None = None

    @property
    def is_healthy(self) -> bool:
        return self.condition is Condition.HEALTHY

    @property
    def is_empty(self) -> bool:
        return self.condition is Condition.EMPTY

    @property
    def may_have_data(self) -> bool:
        return self.condition not in (Condition.EMPTY, Condition.ABSENT)

    @property
    def has_deleted_claim(self) -> bool:
        """Whether its data end with its pod."""
        return bool(self.claim and self.claim.is_deleted)


def member_names(count: int) -> list[str]:
    return [f"etcd-{index}" for index in range(count)]


def member_at(peer_url: str) -> str:
    return peer_url.removeprefix("https://").partition(".")[0]


def problems(members: Sequence[MemberState], tenant: str) -> list[str]:
    """Says what is wrong with each member, and when only a restore can mend it."""
    found = [each.problem for each in members if not each.is_healthy]
    with_data = sum(each.may_have_data for each in members)
    if len(found) == len(members) and 2 * with_data <= len(members):
        found.append(restore_needed(tenant))
    # Only while the others have the quorum, and so all the data.
    if len(found) == 1 < len(members):
        found += [_new_volume(each.name, tenant) for each in members if each.pod and each.pod.has_ended]
    return found


def restore_needed(tenant: str) -> str:
    return (
        "etcd has lost its data, and no empty one is started in its place. Unless its volumes can be "
        f"brought back, a restore is needed: tenantry restore {tenant}"
    )


def _new_volume(member: str, tenant: str) -> str:
    return (
        f"if the data of {member} are damaged, it copies the others' after: kubectl delete --namespace "
        f"{hosting_namespace(tenant)} pvc/data-{member} pod/{member}"
    )
