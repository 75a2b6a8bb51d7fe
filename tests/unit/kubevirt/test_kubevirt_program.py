"""The order in which a run declares a KubeVirt tenant, under Pulumi's mocks."""

import pytest

from tenantry.clients.hosted.observation import Observation
from tenantry.components import planned_cluster
from tests.support import kubevirt_fleets as kubevirt
from tests.support.mocked_stack import Stack, previewed
from tests.unit.clients.test_plain_objects import kubeconfig

NAMESPACE = "Namespace vms-acme"


@pytest.fixture
def stack(tmp_path, monkeypatch):
    for variable in ("KUBEVIRT_KUBECONFIG", "MANAGEMENT_KUBECONFIG"):
        monkeypatch.setenv(variable, kubeconfig("https://127.0.0.1:1"))
    monkeypatch.setattr(planned_cluster, "observe", lambda *_: Observation())
    stack = Stack()
    previewed(kubevirt.plan(kubevirt.tenant(tmp_path)), stack)
    return stack


def test_the_host_clusters_kubeconfig_is_stored_only_after_the_namespace_has_accepted_it(stack):
    assert {NAMESPACE, "Secrets secrets"} <= stack.awaited_by("kubernetes host")


def test_a_vm_is_made_after_all_that_confines_it_and_so_is_deleted_before(stack):
    boundary = {"NetworkPolicy isolation", "NetworkPolicy control-plane", "ResourceQuota tenant"}
    assert {NAMESPACE, *boundary} <= stack.awaited_by("VirtualMachine acme-general-1")
