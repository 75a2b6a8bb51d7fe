"""The kind's client and its namespace on a real API server, with no more rights than `site-setup` gives."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.schema.values import GIB
from tenantry.sites.kubevirt import state
from tenantry.sites.kubevirt.api.client import connect
from tenantry.sites.kubevirt.api.confinement import undo_edits
from tenantry.sites.kubevirt.api.snapshots import bytes_in
from tenantry.sites.kubevirt.diagnose.alterations import altered
from tenantry.sites.kubevirt.plan import access, objects
from tenantry.sites.kubevirt.resources.power import Power
from tenantry.sites.state import OutdatedStateError, StoredResource
from tests.support.json_server import serving
from tests.support.kubevirt_fleets import KIND
from tests.support.kubevirt_objects import data_volume
from tests.support.kubevirt_tenant import KubeVirtTenant, account_in
from tests.support.site import manifest

pytestmark = pytest.mark.engine


@pytest.fixture
def acme(kubevirt_cluster, monkeypatch):
    return KubeVirtTenant(kubevirt_cluster, monkeypatch)


def plug_in_a_volume(acme):
    """Does what the CSI controller does, with its account."""
    csi, volume = (
        account_in(acme.site, acme.namespace, "csi-token-0"),
        data_volume("pvc-1", None, "fast", str(GIB)),
    )
    volume["metadata"] = {"name": "pvc-1", "namespace": acme.namespace, "labels": {objects.VOLUME_OF: "acme"}}
    csi.kubectl("create", "-f", "-", given=yaml.safe_dump(volume))
    disk = {
        "name": "pvc-1",
        "disk": {"disk": {"bus": "scsi"}},
        "volumeSource": {"dataVolume": {"name": "pvc-1"}},
    }
    path = (
        f"/apis/subresources.kubevirt.io/v1/namespaces/{acme.namespace}/virtualmachines/{acme.node}/addvolume"
    )
    csi.kubectl("replace", "--raw", path, "-f", "-", "--validate=false", given=json.dumps(disk))


def test_a_vm_is_held_released_resized_and_deleted_and_its_volume_outlasts_the_tenant(acme):
    namespace, machines = acme.make_held(), acme.machines
    with acme.site.no_writes():
        machines.start(acme.node)
    machines.release(acme.node)
    before = acme.await_running()
    plug_in_a_volume(acme)

    larger = replace(before.size, cpu=4, memory=8 * GIB, disk=30 * GIB)
    assert machines.needs_resize(acme.node, larger)
    machines.stop(acme.node)
    machines.start(acme.node, larger)
    after = acme.await_running()
    claim = acme.contents().every(objects.CLAIM)[after.disk_name]
    assert (after.size, after.holds_volumes, after.uuid) == (larger, True, before.uuid)
    assert bytes_in(claim["spec"]["resources"]["requests"]["storage"]) == larger.disk
    with pytest.raises(TenantryError, match="still on its site"):
        KIND.kept_volumes(acme.tenant, None, delete=True)
    with pytest.raises(TenantryError, match="started after this run was planned"):
        machines.delete_predecessor(acme.node, print)

    machines.stop(acme.node)
    machines.retire(acme.node)
    with acme.site.no_writes():
        machines.start(acme.node)

    # The state knows nothing but the namespace, as after `--forget-controllers`.
    namespace.delete(print)
    left = {
        kind.name: [*rows] for kind, rows in acme.contents().rows.items() if kind in objects.DECLARED and rows
    }
    assert left == {"RoleBinding": [objects.PROVISIONER_BINDING], "ServiceAccount": ["default"]}
    assert KIND.record(acme.tenant, to_write=False) is None
    with pytest.raises(RefusalError, match="adoptVolumes"):
        acme.plan()
    assert KIND.kept_volumes(acme.tenant, None, delete=True) == ["vms-acme/pvc-1 (1Gi of fast)"]
    KIND.wait_for_tasks(acme.tenant, print)
    assert acme.contents().namespace is None


def test_a_refresh_has_a_stopped_vm_started_unless_it_is_held_or_leaves(acme):
    acme.make_held()
    power = Power(tenant=acme.name, staying=[acme.node])
    assert power.read().outdated(power.model_dump()) == []
    acme.machines.release(acme.node)
    acme.await_running()
    acme.machines.stop(acme.node)

    refreshed = power.read()

    assert refreshed.outdated({"staying": []}) == []
    assert [each.text for each in refreshed.forecast(power.model_dump())] == [f"{acme.node} is started"]
    assert power.update(refreshed, print).read().stopped == []
    acme.await_running()


def test_what_was_added_by_hand_to_a_policy_a_role_or_the_quota_is_taken_out(acme):
    def add(name, path, value):
        patch = json.dumps([{"op": "add", "path": path, "value": value}])
        acme.site.management.kubectl("patch", name, "-n", acme.namespace, "--type=json", f"--patch={patch}")

    def undo():
        with connect(acme.tenant.site) as api:
            undo_edits(api, acme.tenant, None, print)
        return [*altered(acme.tenant, acme.contents())]

    acme.make_held()
    with acme.site.no_writes():
        assert undo() == []
    add("networkpolicy/isolation", "/spec/egress/-", {})
    add("role/ccm", "/rules/-", {"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]})
    add("rolebinding/csi", "/subjects/-", {"kind": "User", "name": "ada"})
    add("resourcequota/tenant", "/spec/hard/pods", "1")

    assert len([*altered(acme.tenant, acme.contents())]) == 4
    assert undo() == []


def test_a_binding_to_another_role_is_given_no_account_and_is_warned_of(acme):
    acme.make_held()
    binding = acme.contents().every(objects.BINDING)["ccm"]
    binding["roleRef"] |= {"kind": "ClusterRole", "name": "edit"}
    binding["subjects"] = [{"kind": "User", "name": "ada"}]
    acme.site.management.kubectl("replace", "--force", "-f", "-", given=json.dumps(binding))
    said = []

    with acme.site.no_writes(), connect(acme.tenant.site) as api:
        undo_edits(api, acme.tenant, None, said.append)

    assert said == ["warning: RoleBinding ccm is bound to another role. Run: tenantry up acme --refresh"]


def test_a_role_that_an_earlier_release_made_is_not_blamed_on_anyone(acme, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(access.RULES, "ccm", access.RULES["ccm"][:1])
        acme.make_held()
    said = []

    with connect(acme.tenant.site) as api:
        undo_edits(api, acme.tenant, None, said.append)

    assert said == ["warning: Role ccm was not as the files say, and has been rewritten"]


def test_the_record_is_written_only_by_a_current_state_of_the_same_cluster(acme):
    first = acme.namespace_resource().create(print)
    second, strangers = acme.namespace_resource(), acme.namespace_resource(ca="e" * 32)
    assert second.update(first, print).read().serial == 2

    with acme.site.no_writes():
        with pytest.raises(OutdatedStateError):
            first.update(first, print)
        for operation in (strangers.create, strangers.delete):
            with pytest.raises(TenantryError, match="another CA"):
                operation(print)

    acme.site.management.kubectl("label", "namespace", acme.namespace, "tenantry/tenant-")
    with acme.site.no_writes(), pytest.raises(TenantryError, match="lacks its label"):
        second.delete(print)


def test_a_stored_namespace_is_refused_only_while_the_host_cluster_lacks_its_record(acme):
    stored, first_inputs = acme.namespace_resource(), {"has_record": False}
    with pytest.raises(TenantryError, match="has no record of acme") as refusal:
        stored.check_change(first_inputs)

    for command in str(refusal.value).split("kubectl ")[1:]:
        acme.site.management.kubectl(*command.rstrip("; ").split())

    stored.check_change(first_inputs)
    assert KIND.observe(acme.tenant, to_write=False).contents.record.mark.serial == stored.serial


def test_a_destroy_that_is_led_to_another_cluster_forgets_nothing_until_told_that_its_own_is_lost(acme):
    def forgotten(namespace):
        resources = [StoredResource("namespace", state.NAMESPACE, True, outputs=namespace.model_dump()), vm]
        return KIND.state_repairs(acme.tenant, None, resources).forget

    urn = f"urn:pulumi:acme::tenantry::tenantry:index:TenantCluster$tenantry:kubevirt:Nodes::{acme.node}"
    vm = StoredResource(urn, objects.VM.pulumi_type, True, f"{acme.namespace}/{acme.node}")
    made_here = acme.namespace_resource()
    made_elsewhere = made_here.with_fields(host_identity="another")

    assert forgotten(made_here) == [urn]
    with acme.site.no_writes():
        with pytest.raises(TenantryError, match="not the host cluster in which acme was made"):
            forgotten(made_elsewhere)
        with pytest.raises(TenantryError, match="not the host cluster in which acme was made") as refusal:
            made_elsewhere.delete(print)

    for command in str(refusal.value).split("kubectl ")[1:]:
        acme.site.management.kubectl(*command.rstrip("; ").split())
    assert forgotten(made_elsewhere) == [urn]
    made_elsewhere.delete(print)
    KIND.wait_for_tasks(acme.tenant, print)
    assert acme.contents().namespace is None


def test_a_run_sees_the_host_clusters_addresses_and_what_its_kubevirt_can_do(acme):
    site, found = acme.site, KIND.observe(acme.tenant, to_write=False).installation

    assert {site.address(0, number) for number in (100, 101, 102)} <= set(map(str, found.node_addresses))
    assert str(found.service_address) == site.named("service", "default")["kubernetes"]["spec"]["clusterIP"]
    assert (found.features.hotplugs_volumes, found.features.expands_disk_files) == (True, False)


def test_the_audit_tells_the_management_cluster_from_another_that_has_the_same_ca(acme, monkeypatch):
    def warnings():
        return {each.code for each in KIND.audit(acme.tenant.site, [acme.tenant]).findings}

    assert "enforcement-unknown" not in warnings()

    with serving(lambda *_: (200, {"metadata": {"name": "kube-system", "uid": "another"}})) as server:
        config = yaml.safe_load(Path(acme.site.env["KUBEVIRT_KUBECONFIG"]).read_text())
        config["clusters"][0]["cluster"]["server"] = server
        monkeypatch.setenv("MANAGEMENT_KUBECONFIG", yaml.safe_dump(config))
        assert "enforcement-unknown" in warnings()


def test_each_account_has_its_own_job_in_the_tenants_namespace_and_no_more(acme):
    site = acme.site
    acme.make_held()
    ccm, csi = (account_in(site, acme.namespace, f"{role}-token-0") for role in ("ccm", "csi"))

    def may(account, verb, resource, namespace=acme.namespace):
        return account.kubectl("auth", "can-i", verb, resource, "-n", namespace, expect=None).returncode == 0

    def refusal(account, thing, namespace=acme.namespace):
        create = "create", "-n", namespace, "--dry-run=server", "--validate=false", "-f", "-"
        return account.kubectl(*create, given=yaml.safe_dump(thing), expect=None).stderr

    assert [may(each, "get", "secrets") for each in (site.provisioner, site.previewer, ccm, csi)] == [
        True,
        False,
        False,
        False,
    ]
    assert not may(site.provisioner, "get", "secrets", "kube-system")
    assert not may(ccm, "create", "services", "default")
    assert not may(csi, "patch", "virtualmachines.kubevirt.io")
    assert "only the namespaces vms-" in refusal(site.provisioner, objects.NAMESPACE.named("other"))

    spec = {"type": "LoadBalancer", "ports": [{"port": 80}]}
    service, address = manifest("Service", "a1", spec), site.address(9, 9)
    annotated = service | {"metadata": {"name": "a1", "annotations": {"metallb.io/loadBalancerIPs": address}}}
    assert refusal(ccm, service) == ""
    assert "may not choose its address" in refusal(
        ccm, service | {"spec": spec | {"loadBalancerIP": address}}
    )
    assert "may not choose its address" in refusal(
        ccm, service | {"spec": spec | {"externalIPs": ["192.0.2.9"]}}
    )
    assert "may have no annotations" in refusal(ccm, annotated)
