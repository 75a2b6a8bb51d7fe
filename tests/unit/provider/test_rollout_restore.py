"""Restores from a backup, on fake nodes."""

from itertools import count

import pytest

from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.provider.talos import EtcdWipe, Rollout, Secrets
from tenantry.provider.wire import UNKNOWN
from tests.support.fake_cluster.environment import secrets_of
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.talos import FakeTalosNode
from tests.support.fake_cluster.tenant import Tenant
from tests.support.restoring_stack import RestoringStack

HEALTHY = "is healthy, so nothing was changed"


@pytest.fixture
def stack(tmp_path):
    return RestoringStack(tmp_path)


@pytest.fixture(params=[Tenant.of, Tenant.behind_nat], ids=["direct", "behind NAT"])
def tenant(running, cluster, request):
    tenant = running(request.param(cp=3, general=2))
    cluster.objects.config_maps.add("kept")
    return tenant


def test_a_restore_brings_back_the_data_of_the_backup_and_todays_nodes(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.objects.config_maps.add("later")
    stack.up(tenant.edit(kubernetes="1.35.1").retire("acme-general-1"))
    stack.delete_by_hand("acme-cp-2")
    stack.delete_by_hand("acme-general-2")
    stack.up(restore_from=backup, force=True)
    assert cluster.nodes_that_had("wipe", "recover") == ["acme-cp-1", "acme-cp-3", "acme-cp-1"]
    assert (cluster.objects.config_maps, cluster.objects.kube_proxy) == ({"kept"}, "1.35.1")
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_restore_wipes_no_member_unless_all_answer(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.machine("acme-cp-3").is_broken = True
    with pytest.raises(TenantryError, match="Nothing was wiped, since acme-cp-3 did not answer"):
        stack.up(restore_from=backup, force=True)
    assert cluster.nodes_that_had("wipe") == []


def test_a_backup_of_another_cluster_wipes_nothing(stack, cluster, tenant):
    with pytest.raises(TenantryError, match="is of another cluster"):
        stack.up(restore_from=stack.back_up(secrets_of("globex")), force=True)
    assert cluster.nodes_that_had("wipe") == []


def test_a_worker_that_is_down_gets_a_warning_and_holds_up_no_restore(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.machine("acme-general-1").is_broken = True
    stack.up(restore_from=backup, force=True)
    (warning,) = (line for line in stack.progress if line.startswith("warning: "))
    assert "acme-general-1" in warning and "reboot it" in warning


def test_with_a_lost_state_helm_forgets_the_releases_that_are_installed_again(stack, cluster, tenant):
    cluster.objects.helm_releases |= {("kube-system", "cilium"), ("old", "removed")}
    backup = stack.back_up()
    stack.state.clear()
    stack.up(restore_from=backup, force=True, releases=[("kube-system", "cilium")])
    assert cluster.objects.helm_releases == {("old", "removed")}
    assert any("came back, and are not in the files: old/removed" in line for line in stack.progress)
    assert_converged(stack)


def switch_off_the_control_plane(cluster):
    for number in (1, 2, 3):
        cluster.machine(f"acme-cp-{number}").switch_off()


def lose_the_quorum(stack):
    stack.delete_by_hand("acme-cp-2")
    stack.delete_by_hand("acme-cp-3")


def test_a_healthy_etcd_is_refused_before_anything_is_stored(stack, cluster, tenant):
    backup, before = stack.back_up(), dict(stack.state)
    with pytest.raises(TenantryError, match=f"(?s){HEALTHY}.*--force.*TENANTRY_RESTORE_FORCE=1") as refusal:
        stack.up(restore_from=backup)
    assert "recover" not in str(refusal.value)
    assert (stack.state, cluster.events) == (before, [("snapshot", "etcd")])


def test_with_a_lost_state_a_healthy_etcd_is_refused_and_the_state_stays_empty(stack, cluster, tenant):
    backup = stack.back_up()
    stack.state.clear()
    with pytest.raises(TenantryError, match=f"(?s){HEALTHY}.*tenantry recover acme"):
        stack.up(restore_from=backup)
    assert (stack.state, cluster.events) == ({}, [("snapshot", "etcd")])


def test_an_etcd_that_was_only_switched_off_is_not_wiped_and_up_still_works(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.objects.config_maps.add("later")
    switch_off_the_control_plane(cluster)
    with pytest.raises(TenantryError, match="is healthy, so nothing was wiped"):
        stack.up(restore_from=backup)
    stack.up(tenant.edit_pool("general", count=3))
    assert (cluster.nodes_that_had("wipe"), cluster.objects.config_maps) == ([], {"kept", "later"})
    assert_converged(stack)


def test_a_restore_that_was_refused_at_the_wipe_can_be_forced(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.objects.config_maps.add("later")
    switch_off_the_control_plane(cluster)
    for _ in range(2):
        with pytest.raises(TenantryError, match="is healthy, so nothing was wiped"):
            stack.up(restore_from=backup)
    stack.up(restore_from=backup, force=True)
    assert cluster.objects.config_maps == {"kept"}


@pytest.mark.parametrize("is_state_lost", [False, True])
@pytest.mark.parametrize("force", [False, True])
def test_a_restore_happens_once_however_long_it_is_asked_for(stack, cluster, tenant, force, is_state_lost):
    backup = stack.back_up()
    lose_the_quorum(stack)
    if is_state_lost:
        stack.state.clear()
    stack.up(restore_from=backup, force=force)
    assert_converged(stack)
    cluster.forget_history()
    before = dict(stack.state)
    stack.up(restore_from=backup, force=force)
    stack.up()
    stack.up(restore_from=backup, force=True)
    assert (cluster.events, stack.state) == ([], before)


def test_a_new_id_restores_a_backup_again_and_an_earlier_request_never_does(stack, cluster, tenant):
    first = stack.back_up()
    cluster.pass_time(2)
    second = stack.back_up()
    for backup, restore_id in [(first, ""), (first, "again"), (second, "")]:
        stack.up(restore_from=backup, restore_id=restore_id, force=True)
    assert len(cluster.nodes_that_had("recover")) == 3
    cluster.forget_history()
    for restore_id in ("", "again"):
        stack.up(restore_from=first, restore_id=restore_id, force=True)
    assert cluster.events == []


@pytest.mark.parametrize("is_state_lost", [False, True])
@pytest.mark.parametrize("last_action", ["wipe", "first config", "recover", "delete Node", "restart kubelet"])
def test_up_says_how_to_finish_a_killed_restore_and_that_needs_no_force(
    stack, cluster, tenant, last_action, is_state_lost
):
    backup = stack.back_up()
    lose_the_quorum(stack)
    if is_state_lost:
        stack.state.clear()
    action = "release" if tenant.is_on_a_cloud and last_action == "first config" else last_action
    stack.up_killed(tenant, when=lambda: cluster.nodes_that_had(action), restore_from=backup)
    with pytest.raises(TenantryError, match=f"did not end.*tenantry restore acme --from {backup}"):
        stack.up()
    stack.up(restore_from=backup)
    assert (cluster.objects.config_maps, len(cluster.nodes_that_had("recover"))) == ({"kept"}, 1)
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_finishing_a_restore_keeps_what_its_etcd_has_stored_meanwhile(stack, cluster, tenant):
    backup = stack.back_up()
    stack.up_killed(
        tenant, when=lambda: cluster.nodes_that_had("delete Node"), restore_from=backup, force=True
    )
    cluster.objects.config_maps.add("meanwhile")
    stack.up(restore_from=backup, force=True)
    assert cluster.objects.config_maps == {"kept", "meanwhile"}
    assert_converged(stack)


def test_the_cas_of_a_backup_never_start_an_empty_cluster(stack, cluster, tenant):
    backup = stack.back_up()
    for name in stack.specs:
        stack.delete_by_hand(name)
    stack.state.clear()
    stack.up_killed(tenant, when=lambda: Secrets in stack.state, restore_from=backup)
    # As the release left it, which recorded no request.
    for restores in ([backup], []):
        stack.state[Secrets] = stack.state[Secrets].with_fields(restores=restores)
        with pytest.raises(TenantryError, match=r"did not end.*tenantry restore acme"):
            stack.up()
    assert cluster.nodes_that_had("first config") == []


@pytest.mark.parametrize("is_state_lost", [False, True])
def test_members_whose_host_is_lost_hold_up_no_restore_onto_new_ones(stack, cluster, tenant, is_state_lost):
    backup, old = stack.back_up(), ["acme-cp-1", "acme-cp-2", "acme-cp-3"]
    stack.lose_host_of(*old)
    if is_state_lost:
        stack.state.clear()
    stack.up(tenant.retire(*old), restore_from=backup)
    assert (cluster.voters, cluster.objects.config_maps) == (
        ["acme-cp-4", "acme-cp-5", "acme-cp-6"],
        {"kept"},
    )
    assert (cluster.objects.nodes.keys(), cluster.violations) == (stack.specs.keys(), [])


def test_a_member_that_is_leaving_counts_as_healthy_and_is_wiped_with_the_others(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1)).retire("acme-cp-1")
    backup = stack.back_up()
    with pytest.raises(TenantryError, match="etcd on acme-cp-1 is healthy"):
        stack.up(tenant, restore_from=backup)
    stack.up(tenant, restore_from=backup, force=True)
    assert cluster.nodes_that_had("wipe", "recover") == ["acme-cp-1", "acme-cp-2"]
    assert_converged(stack)


def test_a_preview_names_the_wipe_as_disruptive():
    effect, reboots = EtcdWipe.forecast_new({"restore_from": "a.backup", "restore_force": True})
    assert reboots.disrupts and "is rebooted" in reboots.text
    assert str(effect).startswith("disruptive: etcd is wiped") and "since a.backup is lost" in effect.text
    assert list(EtcdWipe.forecast_new({"restore_from": "", "restore_force": False})) == []


def test_a_preview_of_a_state_without_a_list_of_restores_shows_a_change_only_for_a_restore(stack, tenant):
    rollout = stack.state[Rollout]
    assert rollout.outdated({"restore_from": "", "wiped_for": UNKNOWN}) == []
    assert rollout.outdated({"restore_from": "a.backup", "wiped_for": UNKNOWN}) == ["wiped_for"]


def test_the_workers_that_the_backup_does_not_know_are_rebooted_and_no_others(stack, cluster, tenant):
    backup = stack.back_up()
    stack.up(tenant.edit_pool("general", count=4))
    cluster.forget_history()
    stack.up(restore_from=backup, force=True)
    rebooted = [name for name in cluster.nodes_that_had("reboot") if "general" in name]
    assert (sorted(rebooted), cluster.nodes_that_had("cordon")) == (["acme-general-3", "acme-general-4"], [])
    assert_converged(stack)


def test_a_worker_that_was_made_again_since_the_backup_does_not_keep_the_old_node(stack, cluster, tenant):
    backup = stack.back_up()
    stack.delete_by_hand("acme-general-2")
    stack.up(refresh=True)
    stack.up(restore_from=backup, force=True)
    assert_converged(stack)


def test_a_worker_whose_provider_id_names_its_handle_keeps_its_node(stack, cluster, running):
    running(Tenant.of(cp=3, general=2))
    cluster.objects.nodes["acme-general-1"].provider_id = f"site://dc1/{stack.specs['acme-general-1'].handle}"
    stack.up(restore_from=stack.back_up(), force=True)
    assert "acme-general-1" not in cluster.nodes_that_had("delete Node", "reboot")


def silence_etcd_for_a_while(cluster, monkeypatch, answered=()):
    ask, asked, until = FakeTalosNode.etcd, count(), cluster.clock.monotonic() + 90

    def etcd(node):
        if next(asked) not in answered and cluster.clock.monotonic() < until:
            raise TemporaryError(f"{node.name} does not answer")
        return ask(node)

    monkeypatch.setattr(FakeTalosNode, "etcd", etcd)


@pytest.mark.parametrize("answered", [{3}, set()], ids=["one answer", "none"])
def test_a_healthy_etcd_is_not_wiped_because_the_way_to_it_fails_for_a_while(
    stack, cluster, tenant, monkeypatch, answered
):
    """The first three questions are those of the guard that comes before anything is stored."""
    backup = stack.back_up()
    silence_etcd_for_a_while(cluster, monkeypatch, answered)
    with pytest.raises(TenantryError, match="is healthy, so nothing was wiped"):
        stack.up(restore_from=backup)
    assert cluster.nodes_that_had("wipe") == []


def test_silence_wipes_no_healthy_member_that_is_leaving(stack, cluster, running, monkeypatch):
    tenant = running(Tenant.of(cp=1, general=1)).retire("acme-cp-1")
    backup = stack.back_up()
    silence_etcd_for_a_while(cluster, monkeypatch)
    with pytest.raises(TenantryError, match="etcd on acme-cp-1 is healthy, so nothing was wiped"):
        stack.up(tenant, restore_from=backup)
    assert cluster.nodes_that_had("wipe") == []
