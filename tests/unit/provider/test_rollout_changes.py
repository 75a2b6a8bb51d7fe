"""Changes to the config and size of nodes that stay, on fake nodes."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import UNINITIALIZED
from tenantry.provider.talos import Rollout
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Tenant

MEMBERS = ["acme-cp-1", "acme-cp-2", "acme-cp-3"]
PROXY = "http://proxy.example.com"


def test_labels_and_taints_change_without_a_reboot(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1).edit_pool("gpu", count=1, taint="example.com/gpu"))
    cluster.objects.nodes["acme-gpu-1"].taints["example.com/tenants-own"] = "NoSchedule"
    stack.up(tenant.edit_pool("gpu", taint="example.com/other", label="new"))
    assert cluster.events == [("config", "acme-gpu-1")]
    assert cluster.objects.nodes["acme-gpu-1"].taints.keys() == {
        "example.com/other",
        "example.com/tenants-own",
    }


def test_a_node_without_a_provider_id_is_handed_to_the_cloud_controller_again(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    node = cluster.objects.nodes["acme-general-1"]
    node.provider_id = ""
    stack.up(tenant.edit_pool("general", label="new"))
    assert node.provider_id and UNINITIALIZED not in node.taints


def test_a_resize_drains_and_power_cycles_one_member_at_a_time(stack, cluster, running):
    tenant = running(Tenant.of(cp=3, general=1))
    stack.up(tenant.edit_pool("cp", cpu=4, disk=30))
    assert cluster.events == [
        (action, name) for name in MEMBERS for action in ("cordon", "stop", "start", "uncordon")
    ]
    assert cluster.most_unavailable == {"cp": 1}
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_resize_that_is_killed_with_a_machine_switched_off_is_finished(stack, cluster, running):
    tenant = running(Tenant.of(cp=3, general=1))
    stack.up_killed(tenant.edit_pool("cp", cpu=4), when=lambda: not cluster.machine("acme-cp-2").is_on)
    stack.up()
    assert cluster.nodes_that_had("stop") == MEMBERS
    assert cluster.most_unavailable == {"cp": 1}
    assert_converged(stack)


def test_a_blocked_drain_keeps_a_node_from_being_resized(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    cluster.objects.run_pod("db", "acme-general-1", volume="data", is_protected=True)
    with pytest.raises(TenantryError, match="Pod default/db cannot be evicted"):
        stack.up(tenant.edit_pool("general", cpu=4))
    assert cluster.events == [("cordon", "acme-general-1")]
    cluster.objects.pods["db"].is_protected = False
    stack.up()
    assert_converged(stack)


def test_a_pod_that_tolerates_the_cordon_is_evicted_once(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    cluster.objects.run_pod("operator", "acme-general-1", tolerates_cordon=True)
    first = cluster.objects.pods["operator"].uid
    stack.up(tenant.edit_pool("general", cpu=4))
    assert cluster.objects.pods["operator"].uid != first
    assert_converged(stack)


def test_a_leaving_node_is_kept_for_a_volume_whose_pod_tolerates_the_cordon(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    cluster.objects.run_pod("db", "acme-general-1", volume="data", tolerates_cordon=True)
    with pytest.raises(TenantryError, match=r"volume data is still attached.*tolerates the cordon"):
        stack.up(tenant.edit_pool("general", count=0))
    assert cluster.nodes_that_had("reset") == []


def test_a_clusters_only_node_is_not_drained(stack, cluster, running):
    tenant = running(Tenant.of(cp=1))
    cluster.objects.run_pod("db", "acme-cp-1", is_protected=True)
    stack.up(tenant.edit(proxy=PROXY))
    assert cluster.events == [("reboot with config", "acme-cp-1")]


def test_a_cordon_that_the_tenant_set_stays(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    cluster.objects.nodes["acme-general-1"].is_cordoned = True
    stack.up(tenant.edit_pool("general", cpu=4))
    assert cluster.objects.nodes["acme-general-1"].is_cordoned


@pytest.mark.parametrize("most", [1, 2, 5])
@pytest.mark.parametrize("edit", [{"proxy": PROXY}, {"talos": "1.12.7"}, {"kubernetes": "1.35.1"}], ids=str)
def test_workers_restart_max_unavailable_at_a_time(stack, cluster, running, most, edit):
    tenant = running(Tenant.of(cp=1, other=2).edit_pool("general", count=5, max_unavailable=most))
    stack.up(tenant.edit(**edit))
    assert cluster.most_unavailable == {"cp": 1, "general": most, "other": 1}
    assert_converged(stack)


@pytest.mark.parametrize("cpu", [4, 8], ids=["resumed", "edited again"])
def test_a_worker_that_a_killed_run_left_drained_is_finished_first(stack, cluster, running, cpu):
    tenant = running(Tenant.of(cp=1, general=3))
    stack.up_killed(
        tenant.edit_pool("general", cpu=4), when=lambda: "acme-general-2" in cluster.nodes_that_had("start")
    )
    stack.up(tenant.edit_pool("general", cpu=cpu))
    assert cluster.most_unavailable == {"general": 1}
    assert_converged(stack)


@pytest.mark.parametrize("pool", ["cp", "general"])
def test_the_first_node_that_does_not_come_back_ends_the_run(stack, cluster, running, pool):
    def fail_to_boot():
        for name in cluster.nodes_that_had("stop"):
            cluster.machine(name).is_broken = True

    tenant = running(Tenant.of(cp=3, general=3))
    with stack.before_each_call(fail_to_boot), pytest.raises(TenantryError, match=f"acme-{pool}-1"):
        stack.up(tenant.edit_pool(pool, cpu=4))
    assert {name for _, name in cluster.events} == {f"acme-{pool}-1"}


def test_no_member_is_changed_while_another_is_unhealthy(stack, cluster, running):
    def fail_the_last():
        if "configuring acme-cp-1" in stack.progress:
            cluster.machine("acme-cp-3").is_broken = True

    tenant = running(Tenant.of(cp=3))
    with stack.before_each_call(fail_the_last), pytest.raises(TenantryError, match="acme-cp-3"):
        stack.up(tenant.edit_pool("cp", label="new"))
    assert cluster.events == [("config", "acme-cp-1")]


def test_the_one_member_that_is_unhealthy_may_be_changed_and_goes_first(stack, cluster, running):
    tenant = running(Tenant.of(cp=3))
    cluster.machine("acme-cp-3").etcd_member.has_crashed_in_boot = cluster.machine("acme-cp-3").boots
    stack.up(tenant.edit(proxy=PROXY))
    assert cluster.nodes_that_had("reboot with config") == ["acme-cp-3", "acme-cp-1", "acme-cp-2"]
    assert_converged(stack)


def test_a_refresh_finds_a_config_that_was_changed_by_hand_and_the_next_run_mends_it(stack, cluster, running):
    running(Tenant.of(cp=1, general=2))
    machine = cluster.machine("acme-general-2")
    machine.apply_in_place(machine.config | {"debug": True})
    stack.up()
    assert cluster.events == []
    stack.refresh()
    assert stack.state[Rollout].drifted == ["acme-general-2"]
    stack.up()
    assert cluster.events == [("config", "acme-general-2")]


def test_a_refresh_that_reaches_no_node_neither_finds_nor_forgets_drift(stack, cluster, running):
    running(Tenant.of(cp=1, general=2))
    machine = cluster.machine("acme-general-2")
    machine.apply_in_place(machine.config | {"debug": True})
    stack.refresh()
    cluster.is_cut_off = True
    stack.refresh()
    assert stack.state[Rollout].drifted == ["acme-general-2"]
