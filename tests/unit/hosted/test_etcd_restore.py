"""A hosted etcd is backed up before an upgrade, and is wiped only for a restore that may go ahead."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.etcd import member_names
from tests.support.fake_cluster.cluster import Killed
from tests.support.fake_hosted_etcd import BAD_IMAGE
from tests.support.hosted_etcd_stack import LARGE, EtcdStack, assert_whole, killed_runs, running


def backed_up(folder, members):
    stack = running(folder, members)
    stack.backup = stack.back_up()
    stack.etcd.serving().content = "later"
    return stack


def upgrade_backups(stack):
    return [each for each in stack.environment.backups.list_backups() if each.occasion == "upgrade"]


def test_an_upgrade_takes_one_backup_however_often_it_is_tried_and_another_after_a_revert(
    tmp_path, monkeypatch
):
    def killed(*_):
        raise Killed

    stack = running(tmp_path, 1)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(stack.etcd, "release", killed)
        stack.up(kubernetes="1.34.3")
    assert len(upgrade_backups(stack)) == 1

    for version, backups in (("1.34.3", 1), ("1.33.4", 1), ("1.34.3", 2)):
        stack.etcd.pass_time()
        stack.up(kubernetes=version)
        assert len(upgrade_backups(stack)) == backups


def test_an_upgrade_does_not_begin_without_a_backup(tmp_path):
    stack = running(tmp_path, 1)
    stack.etcd.down.add("etcd-0")
    with pytest.raises(TenantryError, match="no backup was taken"):
        stack.up(kubernetes="1.34.3")
    assert stack.etcd.writes == []


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("edit", [{}, {"count": 1}, {"count": 3, "volume": LARGE}], ids=str)
def test_a_restore_that_is_killed_at_any_step_is_finished_by_the_next(tmp_path, members, edit):
    backup = backed_up(tmp_path, members).backup
    for stack in killed_runs(lambda: backed_up(tmp_path, members), restore_from=backup, force=True, **edit):
        stack.up(restore_from=backup, force=True)
        assert_whole(stack)
        assert len(stack.etcd.clusters) == 2
        assert "restart clients" in stack.etcd.writes[stack.etcd.writes.index("restore") :]


@pytest.mark.parametrize("members", [1, 3])
def test_a_plain_run_after_a_killed_restore_starts_no_empty_cluster_and_deletes_no_data(tmp_path, members):
    backup = backed_up(tmp_path, members).backup
    for stack in killed_runs(lambda: backed_up(tmp_path, members), restore_from=backup, force=True):
        before = len(stack.etcd.writes)
        if "promote" in stack.etcd.writes:
            stack.up()
            assert_whole(stack)
            continue
        with pytest.raises(TenantryError, match=f"tenantry restore acme --from {backup}"):
            stack.up()
        assert {*stack.etcd.writes[before:]} <= {"release"}


@pytest.mark.parametrize(("members", "lost"), [(1, 1), (3, 2), (3, 3)])
def test_a_restore_needs_no_force_once_most_volumes_are_lost(tmp_path, members, lost):
    stack = backed_up(tmp_path, members)
    stack.etcd.lose_volumes(*member_names(lost))
    stack.up(restore_from=stack.backup)
    assert_whole(stack)


def test_a_restore_fills_a_namespace_that_has_nothing(tmp_path):
    former, stack = backed_up(tmp_path, 1), EtcdStack(tmp_path)
    stack.environment.backups = former.environment.backups
    stack.up(restore_from=former.backup, has_had_data=True, count=3)
    assert_whole(stack)


def test_a_variable_that_stays_set_restores_once(tmp_path):
    stack = backed_up(tmp_path, 1)
    stack.up(restore_from=stack.backup, force=True)
    stack.etcd.serving().content = "since"
    stack.up(restore_from=stack.backup, force=True)
    assert_whole(stack, "since")


def test_an_etcd_that_comes_back_just_before_the_wipe_is_kept(tmp_path, monkeypatch):
    stack = backed_up(tmp_path, 3)
    etcd, started, sleep = stack.etcd, stack.etcd.time(), stack.etcd.sleep

    def come_back_late(*arguments):
        if etcd.time() > started + 90:
            etcd.down.clear()
        return sleep(*arguments)

    etcd.down |= {"etcd-1", "etcd-2"}
    monkeypatch.setattr(etcd, "sleep", come_back_late)
    with pytest.raises(TenantryError, match="is healthy, so nothing was wiped"):
        stack.up(restore_from=stack.backup)
    stack.up()
    assert_whole(stack, "later")
    assert any("did not take place" in each for each in stack.progress)


def test_members_that_cannot_be_asked_are_not_taken_for_dead(tmp_path):
    stack = backed_up(tmp_path, 3)
    stack.etcd.unreachable |= {*member_names(3)}
    with pytest.raises(TenantryError, match="Nothing was wiped, since a member did not answer"):
        stack.up(restore_from=stack.backup)
    assert stack.etcd.writes == []


@pytest.mark.parametrize("members", [1, 3])
def test_a_restore_fails_if_the_storage_gives_the_new_claims_their_former_data(
    tmp_path, monkeypatch, members
):
    stack = backed_up(tmp_path, members)
    etcd = stack.etcd
    by_name = {name: etcd.data_of(name) for name in member_names(members)}

    def delete_at_once(member, pod):
        del etcd.pods[member], etcd.claims[member]

    monkeypatch.setattr(etcd, "data_of", by_name.get)
    monkeypatch.setattr(etcd, "delete_pod", delete_at_once)
    with pytest.raises(TenantryError, match="runs from other data than"):
        stack.up(restore_from=stack.backup, force=True)


def test_a_restore_also_replaces_an_image_that_does_not_start(tmp_path):
    stack = backed_up(tmp_path, 1)
    with pytest.raises(TenantryError, match="etcd-0 is unhealthy"):
        stack.up(image=BAD_IMAGE)
    stack.up(restore_from=stack.backup, image="first")
    assert_whole(stack)
