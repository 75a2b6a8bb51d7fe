"""Talos never changes an object that it has made, so the rollout applies an edit to one. On fake nodes."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.provider.talos import Rollout
from tests.support.fake_cluster.kubernetes import INVALID
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.talos import FakeTalosNode
from tests.support.fake_cluster.tenant import Tenant

FORECAST = "planned: Talos's bootstrap manifests are applied again; an object that has left them stays"


@pytest.fixture
def tenant(running):
    return running(Tenant.of(cp=1, general=1).edit(notes="first"))


def warnings(stack):
    return [line for line in stack.progress if line.startswith("warning: ")]


def test_an_edit_is_announced_and_takes_effect(stack, cluster, tenant):
    edited = tenant.edit(notes="second")
    assert f"{FORECAST}: acme-cp-1" in stack.preview(edited)
    stack.up(edited)
    assert (cluster.objects.inline, warnings(stack)) == ({"notes": "second"}, [])
    assert_second_run_changes_nothing(stack)


def test_another_edit_leaves_the_objects_as_an_admin_has_made_them(stack, cluster, tenant):
    cluster.objects.inline["notes"] = "by hand"
    edited = tenant.edit_pool("cp", label="a", count=3)
    assert not [line for line in stack.preview(edited) if FORECAST in line]
    stack.up(edited)
    assert cluster.objects.inline == {"notes": "by hand"}


def test_an_edit_takes_effect_although_the_control_plane_is_replaced_with_it(stack, cluster, tenant):
    edited = tenant.edit(notes="second").retire("acme-cp-1")
    assert f"{FORECAST}: acme-cp-2" in stack.preview(edited)
    stack.up(edited)
    assert_converged(stack)


def test_the_revert_of_an_edit_whose_run_was_not_stored_takes_effect(stack, cluster, tenant):
    stored = stack.state[Rollout]
    stack.up(tenant.edit(notes="second"))
    stack.state[Rollout] = stored
    stack.up(tenant)
    assert_converged(stack)


def test_an_edit_after_a_first_run_that_failed_takes_effect(stack, cluster):
    tenant = Tenant.of(cp=1).edit_pool("metal", static=(20,)).edit(notes="first")
    with pytest.raises(TenantryError, match="acme-metal-20 does not answer"):
        stack.up(tenant)
    stack.add_static_machines(20)
    stack.up(tenant.edit(notes="second", kubernetes="1.35.1"))
    assert (cluster.objects.inline, cluster.objects.kube_proxy) == ({"notes": "second"}, "1.35.1")


def test_an_object_that_has_left_the_manifests_stays_and_is_named(stack, cluster, tenant):
    stack.up(tenant.edit(notes=""))
    (warning,) = warnings(stack)
    assert "ConfigMap notes" in warning and "kubectl delete" in warning
    assert cluster.objects.inline == {"notes": "first"}


def test_a_manifest_that_talos_has_not_read_is_named(stack, tenant, monkeypatch):
    monkeypatch.setattr(FakeTalosNode, "bootstrap_manifests", lambda _: {})
    stack.up(tenant.edit(notes="second"))
    (warning,) = warnings(stack)
    assert "has not read manifest notes" in warning


def test_a_manifest_that_is_no_longer_yaml_is_named(stack, tenant):
    stack.up(tenant.edit(notes="a: b: c"))
    (warning,) = warnings(stack)
    assert "manifest notes is not YAML" in warning


def test_an_object_that_kubernetes_refuses_fails_an_edit_but_no_upgrade(stack, cluster, running):
    tenant = running(Tenant.of(cp=1).edit(notes=INVALID)).edit(talos="1.12.7")
    stack.up(tenant)
    assert warnings(stack) == ["warning: Kubernetes refuses notes: it is invalid"]
    stack.up(tenant.edit(notes="valid"))
    with pytest.raises(TenantryError, match="Kubernetes refuses notes"):
        stack.up(tenant)
