"""What the runner does in the management cluster before Pulumi, and so before the program's checks."""

from contextlib import ExitStack
from unittest.mock import MagicMock, Mock

import pytest
from pydantic import SecretStr

from tenantry.automation.engine import hosted_releases, resumption
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.errors import TenantryError
from tenantry.provider.hosted import Etcd
from tenantry.provider.talos import Rollout
from tenantry.sites.state import StateRepairs, StoredResource
from tests.support import fleets
from tests.support.fake_cluster.environment import secrets_of
from tests.support.hosting_cluster import (
    CA,
    CONTROL_PLANE,
    CONTROLLERS,
    HOSTED_NAMESPACE,
    NAMESPACE,
    hosting_cluster,
    state_in,
)

ANOTHER_CA = "0" * 32


@pytest.fixture
def cluster(monkeypatch):
    """Takes the CA of hosted-acme. `management.kubeconfig` leads to the cluster that was made last."""

    def start(ca):
        made = servers.enter_context(hosting_cluster(ca))
        monkeypatch.setenv("MANAGEMENT_KUBECONFIG", made.login)
        return made

    with ExitStack() as servers:
        yield start


@pytest.fixture
def tenant(tmp_path):
    return fleets.hosted_tenant(tmp_path)


@pytest.fixture
def resuming(tenant, monkeypatch):
    """Takes a state, and returns the steps that pick up after its run. Pulumi and the site do nothing."""
    site = Mock(**{"state_repairs.return_value": StateRepairs()})
    monkeypatch.setattr(resumption, "kind_of", lambda _: site)

    def start(state):
        monkeypatch.setattr(resumption, "export", lambda *_, **__: state)
        return resumption.Resumption(tenant, Mock(), Mock())

    return start


def test_a_destroy_is_refused_if_another_cluster_has_taken_the_namespace(cluster):
    for ca in (CA, None):
        hosted_releases.require_own_namespace_to_delete("acme", state_in(cluster(ca), HOSTED_NAMESPACE))
    taken = cluster(ANOTHER_CA)
    # A first run that was refused for it has stored no namespace.
    hosted_releases.require_own_namespace_to_delete("acme", state_in(taken))

    with pytest.raises(TenantryError, match="tenantry destroy acme --forget-controllers"):
        hosted_releases.require_own_namespace_to_delete("acme", state_in(taken, HOSTED_NAMESPACE))


def test_so_is_a_plain_pulumi_destroy(cluster):
    secrets = secrets_of("acme")

    def delete_etcd_in(ca):
        login = SecretStr(cluster(ca).login)
        Etcd.model_construct(management=login, secrets=SecretStr(secrets), cluster="acme").delete(print)

    delete_etcd_in(ClusterSecrets(secrets).fingerprint)
    with pytest.raises(TenantryError, match="so it was not deleted"):
        delete_etcd_in(ANOTHER_CA)
    assert not Etcd.model_fields["management"].exclude


@pytest.mark.parametrize(("ca", "is_kept"), [(CA, False), (ANOTHER_CA, True)])
def test_a_destroy_deletes_the_namespace_of_a_killed_run_only_if_it_is_the_tenants(
    cluster, resuming, ca, is_kept
):
    present = cluster(ca)

    resuming(state_in(present, creating=HOSTED_NAMESPACE)).before_destroy(reach_management=True)

    assert (NAMESPACE in present.objects) == is_kept


@pytest.mark.parametrize("is_restoring", [False, True])
def test_no_run_deletes_helms_records_of_a_namesake(cluster, resuming, is_restoring):
    taken = cluster(ANOTHER_CA)
    taken.add_revision(1, "deployed")
    steps = resuming(state := state_in(taken, HOSTED_NAMESPACE, CONTROL_PLANE, creating=CONTROL_PLANE))

    with pytest.raises(TenantryError, match="so it was left alone"):
        steps.before_up(state, None, reach_tenant=not is_restoring)
    with pytest.raises(TenantryError, match="so it was left alone"):
        steps.forget_lost_hosted_parts(is_restoring=is_restoring)
    assert taken.writes == []


@pytest.mark.parametrize("has_controllers", [False, True])
def test_a_restore_makes_the_controllers_again_if_their_namespace_is_gone_too(
    cluster, tenant, has_controllers
):
    present = cluster(None)
    if has_controllers:
        present.objects["/api/v1/namespaces/tenantry-acme"] = {"metadata": {}}
    state = state_in(present, HOSTED_NAMESPACE, CONTROL_PLANE, *CONTROLLERS)

    forgotten = hosted_releases.release_lost_parts(tenant, state, is_restoring=True)

    lost = [HOSTED_NAMESPACE, CONTROL_PLANE, *([] if has_controllers else CONTROLLERS)]
    assert forgotten == [each.urn for each in lost]


def test_one_read_of_the_namespace_shows_that_it_exists_and_is_the_tenants(cluster, tenant):
    present = cluster(CA)
    state = state_in(present, HOSTED_NAMESPACE, CONTROL_PLANE)

    assert hosted_releases.release_lost_parts(tenant, state, is_restoring=False) == [CONTROL_PLANE.urn]
    assert present.reads.count(NAMESPACE) == 1


def test_only_a_restore_forgets_a_namespace_that_is_gone(cluster, tenant):
    state = state_in(cluster(None), HOSTED_NAMESPACE, CONTROL_PLANE)

    with pytest.raises(TenantryError, match=r"no namespace hosted-acme.*tenantry restore acme"):
        hosted_releases.release_lost_parts(tenant, state, is_restoring=False)


def test_a_restore_forgets_nothing_while_the_former_cluster_hosts_the_tenant(cluster, tenant):
    state = state_in(cluster(CA), HOSTED_NAMESPACE, CONTROL_PLANE)
    cluster(None)

    with pytest.raises(TenantryError, match="To move it"):
        hosted_releases.release_lost_parts(tenant, state, is_restoring=True)


def test_a_killed_upgrade_is_left_as_a_failed_one_that_no_files_match(cluster, resuming):
    present = cluster(CA)
    present.add_revision(1, "deployed")
    present.add_revision(2, "pending-upgrade")
    state = state_in(present, HOSTED_NAMESPACE, CONTROL_PLANE, updating=CONTROL_PLANE)

    for _ in range(2):
        resuming(state).before_up(state, None, reach_tenant=True)

    deployed, killed = map(present.revision, (1, 2))
    assert present.writes == ["PATCH v2"]
    assert (killed.status, killed.content["info"]["status"]) == ("failed", "failed")
    assert killed.content["chart"] != deployed.content["chart"]


def test_a_deleted_controller_is_noticed_also_in_a_tenant_without_workers(cluster, tenant, monkeypatch):
    cluster(CA)
    client = MagicMock()
    management = client.return_value.__enter__.return_value
    management.workload.return_value = None
    monkeypatch.setattr(resumption, "Kubernetes", client)
    rollout = StoredResource("urn:pulumi:acme::tenantry::a::nodes", Rollout.type_token, is_custom=True)

    resumption.forget_releases_without_workloads(tenant, StoredStack([rollout]))

    assert {each.args[0] for each in management.delete_release_records.mock_calls} == {"tenantry-acme"}
