"""A Kubernetes upgrade that cannot work changes nothing, or can be reverted."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Tenant

BROKEN = "1.35.1"


def fail_upgrade(stack, tenant):
    stack.cluster.unstartable_kubernetes.add(BROKEN)
    with pytest.raises(TenantryError, match="acme-cp-1 did not come back"):
        stack.up(tenant.edit(kubernetes=BROKEN))
    stack.cluster.forget_history()


@pytest.mark.parametrize("image", ["kube-apiserver", "kube-scheduler", "kubelet"])
def test_an_image_that_cannot_be_pulled_ends_the_upgrade_before_any_change(stack, cluster, running, image):
    tenant = running(Tenant.of(cp=3, general=1))
    cluster.missing_images.add(f"{image}:v{BROKEN}")
    with pytest.raises(TenantryError, match=f"{image}:v{BROKEN}"):
        stack.up(tenant.edit(talos="1.13.2", kubernetes=BROKEN))
    assert cluster.events == []
    stack.up(tenant)
    assert_converged(stack)


@pytest.mark.parametrize("to", ["1.34.3", "1.35.2"], ids=["back", "forward"])
@pytest.mark.parametrize(("members", "workers"), [(1, 0), (1, 1), (3, 1)])
def test_an_api_server_that_does_not_start_is_given_another_version_first(
    stack, cluster, running, members, workers, to
):
    tenant = running(Tenant.of(cp=members, general=workers))
    fail_upgrade(stack, tenant)
    stack.up(tenant.edit(kubernetes=to))
    assert cluster.nodes_that_had("config")[0] == "acme-cp-1"
    assert cluster.most_unavailable["cp"] == 1
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_revert_needs_no_registry(stack, cluster, running):
    tenant = running(Tenant.of(cp=3))
    fail_upgrade(stack, tenant)
    cluster.missing_images |= {"kube-apiserver:v1.34.3", "kubelet:v1.34.3"}
    stack.up(tenant)
    assert_converged(stack)


def test_kubernetes_goes_back_by_itself_once_talos_is_upgraded(stack, running):
    tenant = running(Tenant.of(cp=3, general=1)).edit(talos="1.13.2")
    fail_upgrade(stack, tenant)
    stack.up(tenant)
    assert_converged(stack)


def test_a_revert_may_also_add_members(stack, running):
    tenant = running(Tenant.of(cp=1))
    fail_upgrade(stack, tenant)
    stack.up(tenant.edit_pool("cp", count=3))
    assert_converged(stack)
