"""What runs do to a hosted etcd's members and volumes, also when they are killed."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.etcd import Condition, MemberPod, MemberState, VolumeSpec, member_names, problems
from tenantry.provider.hosted import Etcd
from tests.support.fake_hosted_etcd import BAD_IMAGE
from tests.support.hosted_etcd_stack import LARGE, SMALL, EtcdStack, assert_whole, killed_runs, running

FAST = VolumeSpec(SMALL.size, "fast")
EDITS = {
    "grow": (1, {"count": 3}),
    "shrink": (3, {"count": 1}),
    "new image": (3, {"image": "second"}),
    "other class": (3, {"volume": FAST}),
    "larger volumes": (3, {"volume": LARGE, "image": "second"}),
    "larger lone volume": (1, {"volume": LARGE}),
    "grow onto another class": (1, {"count": 3, "volume": FAST}),
}


@pytest.mark.parametrize("first", [1, 3])
@pytest.mark.parametrize("second", [1, 3])
def test_a_first_run_that_is_killed_at_any_step_starts_one_cluster(tmp_path, first, second):
    for stack in killed_runs(lambda: EtcdStack(tmp_path), count=first):
        stack.up(count=second)
        assert_whole(stack, "")
        assert len(stack.etcd.clusters) == 1


@pytest.mark.parametrize(("members", "edit"), EDITS.values(), ids=EDITS)
def test_an_edit_that_is_killed_at_any_step_is_finished_with_no_gap(tmp_path, members, edit):
    for stack in killed_runs(lambda: running(tmp_path, members), **edit):
        stack.up()
        assert_whole(stack)
        assert stack.etcd.gaps == 0


@pytest.mark.parametrize("name", ["grow", "shrink", "new image", "other class"])
def test_an_edit_that_is_killed_at_any_step_can_be_reverted_with_no_gap(tmp_path, name):
    members, edit = EDITS[name]
    for stack in killed_runs(lambda: running(tmp_path, members), **edit):
        stack.up(count=members, volume=SMALL, image="first")
        assert_whole(stack)
        assert stack.etcd.gaps == 0


def test_a_second_run_changes_nothing(tmp_path):
    stack = running(tmp_path, 3)
    stack.up()
    assert stack.etcd.writes == ["release"]


def test_no_member_restarts_while_another_is_down(tmp_path):
    stack = running(tmp_path, 3)
    stack.etcd.down.add("etcd-0")
    with pytest.raises(TenantryError, match="etcd-0 is silent"):
        stack.up(image="second")
    assert not {"delete pod etcd-1", "delete pod etcd-2"} & {*stack.etcd.writes}
    assert stack.etcd.gaps == 0


def test_an_image_that_does_not_start_costs_one_member_until_it_is_reverted(tmp_path):
    stack = running(tmp_path, 3)
    with pytest.raises(TenantryError, match="etcd-2 is unhealthy"):
        stack.up(image=BAD_IMAGE)
    stack.up(image="first")
    assert_whole(stack)
    assert stack.etcd.gaps == 0


def test_a_larger_size_that_has_reached_only_some_volumes_can_be_reverted(tmp_path):
    stack = running(tmp_path, 3)
    with pytest.raises(TenantryError, match="etcd-2 is unhealthy"):
        stack.up(volume=LARGE, image=BAD_IMAGE)
    stack.up(volume=SMALL, image="first")
    assert [(each.is_healthy, each.claim.spec) for each in stack.etcd.members()] == [
        (True, each) for each in (SMALL, SMALL, LARGE)
    ]


@pytest.mark.parametrize(
    ("members", "edit", "words", "is_disruptive"),
    [
        (1, {"count": 3}, "grows to 3 members", False),
        (3, {"count": 1}, "volumes of the others are deleted", True),
        (3, {"volume_size": LARGE.size}, "volumes are replaced", True),
        (3, {"storage_class": "fast"}, "volumes are replaced", True),
        (1, {"storage_class": "fast"}, "stops unless it is of fast already", False),
        (3, {"volume_size": 1}, "cannot shrink", False),
        (3, {"pod_digest": "second"}, "one member at a time", False),
        (1, {"pod_digest": "second"}, "stops the API", True),
        (3, {"has_outdated_pods": True}, "one member at a time", False),
        (1, {"has_outdated_pods": True}, "stops the API", True),
        (1, {"kubernetes": "1.34.3"}, "a backup is taken", False),
    ],
)
def test_a_preview_names_what_an_edit_does(tmp_path, members, edit, words, is_disruptive):
    stored = running(tmp_path, members).state[Etcd]
    (effect,) = stored.forecast(stored.model_dump() | edit)
    assert (words in effect.text, effect.disrupts) == (True, is_disruptive)


def test_a_member_that_is_down_is_taken_out_first(tmp_path):
    stack = running(tmp_path, 3)
    stack.etcd.down.add("etcd-2")
    with pytest.raises(TenantryError, match="etcd-2 is being deleted"):
        stack.up(count=1)
    assert [each for each in stack.progress if "taking out" in each] == [
        "taking out etcd-2",
        "taking out etcd-1",
    ]
    assert stack.etcd.gaps == 0


def test_etcd_does_not_shrink_to_a_member_that_is_down(tmp_path):
    stack = running(tmp_path, 3)
    stack.etcd.down.add("etcd-0")
    with pytest.raises(TenantryError, match="etcd did not shrink"):
        stack.up(count=1)
    assert stack.etcd.writes == []


def test_a_second_member_gets_no_vote_until_the_third_has_a_pod(tmp_path):
    stack = running(tmp_path, 1)
    stack.etcd.down.add("etcd-2")
    with pytest.raises(TenantryError, match="etcd-2 is absent"):
        stack.up(count=3)
    assert "promote" not in stack.etcd.writes


@pytest.mark.parametrize("lost", member_names(3))
def test_a_member_with_an_empty_volume_rejoins_with_no_run(tmp_path, lost):
    stack = running(tmp_path, 3)
    stack.etcd.lose_volumes(lost)
    assert_whole(stack)


@pytest.mark.parametrize(("members", "lost"), [(1, 1), (3, 2), (3, 3)])
@pytest.mark.parametrize("edit", [{}, {"count": 1}, {"count": 3}, {"volume": LARGE}], ids=str)
def test_no_run_starts_an_empty_cluster_once_most_volumes_are_lost(tmp_path, members, lost, edit):
    stack = running(tmp_path, members)
    stack.etcd.lose_volumes(*member_names(lost))
    kept = {name: claim for name, claim in stack.etcd.claims.items() if stack.etcd.data_of(name)}
    with pytest.raises(TenantryError, match="a restore is needed: tenantry restore acme"):
        stack.up(**edit)
    assert len(stack.etcd.clusters) == 1
    assert kept.items() <= stack.etcd.claims.items()


def test_a_new_state_starts_no_empty_cluster_for_a_tenant_that_has_had_data(tmp_path):
    stack = EtcdStack(tmp_path)
    with pytest.raises(TenantryError, match="a restore is needed"):
        stack.up(has_had_data=True)
    assert stack.etcd.clusters == []


@pytest.mark.parametrize(
    ("volume", "words"),
    [(VolumeSpec(2**29, "standard"), "cannot shrink"), (FAST, "no other member"), (LARGE, "cannot grow")],
)
def test_what_a_lone_volume_cannot_become_is_refused_before_the_release(tmp_path, volume, words):
    stack = running(tmp_path, 1)
    stack.etcd.may_expand = False
    with pytest.raises(TenantryError, match=words):
        stack.up(volume=volume)
    assert stack.etcd.writes == []


def test_a_lone_member_is_not_restarted_while_only_its_pod_keeps_its_claim(tmp_path):
    stack = running(tmp_path, 1)
    stack.etcd.delete_claim("etcd-0", stack.etcd.claims["etcd-0"])
    with pytest.raises(TenantryError, match="tenantry backup acme"):
        stack.up(image="second")
    assert stack.etcd.serving().content == "data"


def test_etcd_does_not_shrink_to_a_member_whose_claim_was_deleted(tmp_path):
    stack = running(tmp_path, 3)
    stack.etcd.delete_claim("etcd-0", stack.etcd.claims["etcd-0"])
    with pytest.raises(TenantryError, match=r"`controlPlane\.count: 3` for one run"):
        stack.up(count=1)
    assert len(stack.etcd.serving().entries) == 3

    for count in (3, 1):
        stack.up(count=count)
    assert_whole(stack)


@pytest.mark.parametrize("members", [1, 3])
def test_a_failed_member_is_not_restarted_while_its_pod_keeps_the_last_data(tmp_path, members):
    stack = running(tmp_path, members)
    etcd = stack.etcd
    etcd.image = BAD_IMAGE
    for name in member_names(members):
        etcd.delete_pod(name, etcd.pods[name])
    etcd.pass_time()
    for name in member_names(members):
        etcd.delete_claim(name, etcd.claims[name])

    with pytest.raises(TenantryError, match="etcd-0 is not restarted, since its claim was deleted"):
        stack.up()
    assert all(map(etcd.data_of, member_names(members)))


def test_no_restore_is_advised_while_the_quorum_is_on_volumes_that_have_no_pod(tmp_path):
    stack = running(tmp_path, 3)
    stack.etcd.released, stack.etcd.pods = None, {}
    del stack.etcd.claims["etcd-0"]

    with pytest.raises(TenantryError, match=r"`controlPlane\.count: 3` for one run") as raised:
        stack.up(count=1)
    assert "restore" not in str(raised.value)
    stack.up(count=3)
    assert_whole(stack)


@pytest.mark.parametrize("members", [1, 3])
def test_a_first_run_with_an_image_that_does_not_start_is_mended_by_another_image(tmp_path, members):
    stack = EtcdStack(tmp_path)
    with pytest.raises(TenantryError, match="etcd-0 is unhealthy"):
        stack.up(count=members, image=BAD_IMAGE)
    stack.up(image="first")
    assert_whole(stack, "")


def test_a_learner_whose_image_does_not_start_is_named_and_mended_by_another_image(tmp_path):
    stack = running(tmp_path, 1)
    with pytest.raises(TenantryError, match="etcd-1 is unhealthy"):
        stack.up(count=3, image=BAD_IMAGE)
    stack.up(image="first")
    assert_whole(stack)
    assert stack.etcd.gaps == 0


def test_members_that_are_added_after_a_failed_first_run_start_no_second_cluster(tmp_path):
    stack = EtcdStack(tmp_path)
    with pytest.raises(TenantryError, match="etcd did not start"):
        stack.up(count=1, image=BAD_IMAGE)
    stack.up(count=3, image="first")
    assert_whole(stack, "")
    assert len(stack.etcd.clusters) == 1


def test_a_state_that_knows_of_no_etcd_starts_none_beside_a_member_with_data(tmp_path):
    stack = running(tmp_path, 3)
    stack.etcd.lose_volumes("etcd-1", "etcd-2")
    del stack.state[Etcd]
    with pytest.raises(TenantryError, match="etcd-0 is unhealthy"):
        stack.up()
    assert "bootstrap" not in stack.etcd.writes


@pytest.mark.parametrize(("members", "ended", "is_advised"), [(3, 1, True), (3, 2, False), (1, 1, False)])
def test_a_new_volume_is_advised_only_for_a_member_that_the_others_can_fill(members, ended, is_advised):
    def state(index):
        if index < ended:
            return MemberState(f"etcd-{index}", Condition.UNHEALTHY, "ended", MemberPod("", has_ended=True))
        return MemberState(f"etcd-{index}", Condition.HEALTHY)

    found = problems([*map(state, range(members))], "acme")

    assert any("pvc/data-etcd-0 pod/etcd-0" in each for each in found) == is_advised
