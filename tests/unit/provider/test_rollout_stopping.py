"""A run that is stopped begins no further node, and leaves none out of service."""

import pytest

from tenantry.clients import waiting
from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.promises import assert_converged
from tests.support.fake_cluster.tenant import Tenant


def up_stopped(stack, tenant, when, stop=lambda: waiting.cancelled.set()):
    with pytest.raises(TenantryError, match="The run was stopped"), stack.stopping(when, stop):
        stack.up(tenant)


def out_of_service(cluster):
    return [
        name
        for name, node in cluster.objects.nodes.items()
        if node.is_cordoned or node.boot_id != cluster.machine(name).boot_id
    ]


@pytest.mark.parametrize("name", ["acme-cp-2", "acme-general-1"])
def test_the_node_in_hand_is_finished_and_no_other_is_begun(stack, cluster, running, name):
    upgraded = running(Tenant.of(cp=3, general=2)).edit(talos="1.13.2")
    up_stopped(stack, upgraded, when=lambda: name in cluster.nodes_that_had("upgrade"))
    assert cluster.events[-3:] == [("cordon", name), ("upgrade", name), ("uncordon", name)]
    assert out_of_service(cluster) == []
    stack.up()
    assert_converged(stack)


def test_every_worker_of_the_batch_is_finished(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=3).edit_pool("general", max_unavailable=2))
    up_stopped(
        stack, tenant.edit_pool("general", cpu=4), when=lambda: len(cluster.nodes_that_had("stop")) == 2
    )
    assert sorted(cluster.nodes_that_had("uncordon")) == ["acme-general-1", "acme-general-2"]
    assert out_of_service(cluster) == []


@pytest.mark.parametrize("edit", [{"cpu": 4}, {"count": 1}], ids=["resize", "removal"])
def test_a_drain_that_is_under_way_is_called_off(stack, cluster, running, edit):
    tenant = running(Tenant.of(cp=1, general=2))
    for name in tenant.vm_names("general"):
        cluster.objects.run_pod(name, name, is_protected=True)
    started = cluster.clock.monotonic()
    up_stopped(stack, tenant.edit_pool("general", **edit), when=lambda: cluster.nodes_that_had("cordon"))
    assert [action for action, _ in cluster.events] == ["cordon", "uncordon"]
    assert cluster.clock.monotonic() - started < 10


def test_a_member_that_has_left_etcd_is_removed_and_the_next_one_stays(stack, cluster, running):
    shrunk = running(Tenant.of(cp=3)).edit_pool("cp", count=1)
    up_stopped(stack, shrunk, when=lambda: cluster.nodes_that_had("leave etcd"))
    assert cluster.events == [
        (each, "acme-cp-2") for each in ("cordon", "leave etcd", "reset", "delete Node")
    ]


def test_an_aborted_run_does_nothing_more(stack, cluster, running):
    upgraded = running(Tenant.of(cp=3)).edit(talos="1.13.2")
    up_stopped(stack, upgraded, lambda: cluster.nodes_that_had("upgrade"), lambda: waiting.abort())
    assert cluster.events[-1] == ("upgrade", "acme-cp-1")
    stack.up()
    assert_converged(stack)
