"""Restores from a backup, on fake nodes."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.environment import secrets_of
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Tenant


@pytest.fixture
def tenant(running, cluster):
    tenant = running(Tenant.of(cp=3, general=2))
    cluster.objects.config_maps.add("kept")
    return tenant


def test_a_restore_brings_back_the_data_of_the_backup_and_todays_nodes(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.objects.config_maps.add("later")
    stack.up(tenant.edit(kubernetes="1.35.1").retire("acme-general-1"))
    stack.delete_by_hand("acme-cp-2")
    stack.delete_by_hand("acme-general-2")
    stack.up(restore_from=backup)
    assert cluster.nodes_that_had("wipe", "recover") == ["acme-cp-1", "acme-cp-3", "acme-cp-1"]
    assert (cluster.objects.config_maps, cluster.objects.kube_proxy) == ({"kept"}, "1.35.1")
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_restore_wipes_no_member_unless_all_answer(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.machine("acme-cp-3").is_broken = True
    with pytest.raises(TenantryError, match="Nothing was wiped, since acme-cp-3 did not answer"):
        stack.up(restore_from=backup)
    assert cluster.nodes_that_had("wipe") == []


def test_a_backup_of_another_cluster_wipes_nothing(stack, cluster, tenant):
    with pytest.raises(TenantryError, match="is of another cluster"):
        stack.up(restore_from=stack.back_up(secrets_of("globex")))
    assert cluster.nodes_that_had("wipe") == []


@pytest.mark.parametrize("last_action", ["wipe", "recover", "delete Node", "restart kubelet"])
def test_a_killed_restore_is_finished_by_another(stack, cluster, tenant, last_action):
    backup = stack.back_up()
    stack.up_killed(tenant, when=lambda: cluster.nodes_that_had(last_action), restore_from=backup)
    stack.up(restore_from=backup)
    assert cluster.objects.config_maps == {"kept"}
    assert_converged(stack)


def test_a_worker_that_is_down_gets_a_warning_and_holds_up_no_restore(stack, cluster, tenant):
    backup = stack.back_up()
    cluster.machine("acme-general-1").is_broken = True
    stack.up(restore_from=backup)
    (warning,) = (line for line in stack.progress if line.startswith("warning: "))
    assert "acme-general-1" in warning and "reboot it" in warning


def test_with_a_lost_state_helm_forgets_the_releases_that_are_installed_again(stack, cluster, tenant):
    cluster.objects.helm_releases |= {("kube-system", "cilium"), ("old", "removed")}
    backup = stack.back_up()
    stack.state.clear()
    stack.up(restore_from=backup, is_from_a_backup=True, releases=[("kube-system", "cilium")])
    assert cluster.objects.helm_releases == {("old", "removed")}
    assert any("came back, and are not in the files: old/removed" in line for line in stack.progress)
    assert_converged(stack)


def test_the_cas_of_a_backup_never_start_an_empty_cluster(stack, cluster):
    with pytest.raises(TenantryError, match="restore did not end"):
        stack.up(Tenant.of(cp=1), is_from_a_backup=True)
    assert cluster.nodes_that_had("first config") == []
