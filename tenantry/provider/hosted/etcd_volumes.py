"""Makes an edit of `volumeSize` or `storageClass` take effect on a hosted etcd, or refuses it."""

from collections.abc import Sequence

from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.etcd import MemberState, VolumeClaim, VolumeSpec
from tenantry.fleet.schema.values import format_size
from tenantry.provider.rollout.steps import Steps

_FIELD = "`management.hosting.{}` in fleet.yaml"


def refuse_impossible_edit(
    tenant: str, members: Sequence[MemberState], count: int, wanted: VolumeSpec
) -> None:
    held = [each.claim.spec for each in members[:count] if each.claim and each.may_have_data]
    if held and (least := min(each.size for each in held)) > wanted.size:
        raise TenantryError(
            f"etcd's volumes have {format_size(least)}, and cannot shrink. Put {_FIELD.format('volumeSize')} "
            f"back. {_by_restore(tenant)}"
        )
    if count == 1 and held and not held[0].has_class_of(wanted):
        raise TenantryError(
            f"etcd's one volume is of class {held[0].storage_class}, and has no other member to be copied "
            f"from. Put {_FIELD.format('storageClass')} back, or set `controlPlane.count: 3` for one run. "
            f"{_by_restore(tenant)}"
        )


def grow_lone_volume(etcd: HostedEtcd, member: MemberState, wanted: VolumeSpec, steps: Steps) -> None:
    """Asks the storage to expand it. Three members get new volumes instead, which any storage can do."""
    if not (member.claim and member.may_have_data and member.claim.spec.size < wanted.size):
        return

    def grow() -> None:
        try:
            etcd.objects.grow_claim(member.name, wanted.size)
        except TemporaryError:
            raise
        except TenantryError as error:
            raise TenantryError(
                f"etcd's one volume cannot grow: {error}\nPut {_FIELD.format('volumeSize')} back, or set "
                f"`controlPlane.count: 3` for one run. {_by_restore(etcd.tenant)}"
            ) from None

    steps.retry("etcd's volume did not grow", grow)


def renew_template(etcd: HostedEtcd, wanted: VolumeSpec, steps: Steps) -> None:
    """Has the StatefulSet make the wanted claims from now on, and replaces other claims that hold nothing."""

    def renew() -> None:
        etcd.objects.apply_draft()
        if (live := etcd.objects.member_set()) and live.volume != wanted:
            etcd.objects.draft_member_set(wanted)
            etcd.objects.apply_draft()

    def differs(claim: VolumeClaim | None) -> bool:
        return bool(claim and not (claim.spec.has_class_of(wanted) and claim.spec.size == wanted.size))

    def replace_empty_claims() -> None:
        if any(differs(each.claim) for each in etcd.objects.members(0)):
            for each in etcd.members():
                if differs(each.claim) and not each.may_have_data:
                    replace_volume(etcd, each)

    steps.retry("etcd's StatefulSet was not replaced", renew)
    steps.retry("etcd's empty volumes were not replaced", replace_empty_claims)


def replace_volume(etcd: HostedEtcd, member: MemberState) -> None:
    if member.claim:
        etcd.objects.delete_claim(member.name, member.claim)
    if member.pod:
        etcd.objects.delete_pod(member.name, member.pod)


def _by_restore(tenant: str) -> str:
    return f"A restore also makes new volumes: tenantry backup {tenant} && tenantry restore {tenant} --force"
