"""What a KubeVirt tenant's plan holds, and what it refuses."""

import json
from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.findings import RefusalError
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.fleet.plan.machine_config import patches, value_at
from tenantry.provider.rollout.node_spec import NodeSpec, route_in
from tenantry.sites.cloud.plan import marks
from tenantry.sites.kubevirt.plan import objects, ownership
from tenantry.sites.kubevirt.plan.objects import SERVICE, VM
from tenantry.sites.kubevirt.plan.snapshot import Installation
from tests.support import kubevirt_fleets as kubevirt
from tests.support.fleets import warnings

NODE = "acme-general-1"
VOLUME = objects.DATA_VOLUME.named("pvc-1", "vms-acme", labels={objects.VOLUME_OF: "acme"})


@pytest.fixture
def acme(tmp_path):
    return kubevirt.tenant(tmp_path)


@pytest.fixture
def live(acme):
    return kubevirt.applied(kubevirt.plan(acme))


def refusal(tenant, snapshot):
    with pytest.raises(RefusalError) as error:
        kubevirt.plan(tenant, snapshot)
    (finding,) = error.value.findings
    return finding


def hard_limits(plan):
    return plan.boundary[0]["spec"]["hard"]


def test_a_new_tenant_has_no_address_and_a_live_one_keeps_all_that_it_was_given(acme, live):
    first, second = kubevirt.plan(acme), kubevirt.plan(acme, live)
    (new,), (old,) = first.cluster.machines, second.cluster.machines

    assert (first.is_new, first.new_machines, new.address) == (True, {NODE: "vms-acme"}, UNALLOCATED)
    assert (second.is_new, second.new_machines, second.may_need_repairs) == (False, {}, False)
    assert old == replace(new, address=IPv4Address("127.70.1.10"))
    assert (second.site_settings, second.warnings, second.effects) == (first.site_settings, (), ())


def test_nothing_of_a_node_depends_on_the_address_that_its_vm_has_now(acme, live):
    def restart(rows):
        rows[objects.INSTANCE][NODE]["status"]["interfaces"] = [{"ipAddress": "10.244.9.9"}]

    before, after = (kubevirt.plan(acme, each).cluster for each in (live, kubevirt.edited(live, restart)))
    spec = NodeSpec.of(after, after.machines[0])
    identity = json.loads(spec.patches[0])["machine"]

    assert spec == NodeSpec.of(before, before.machines[0])
    assert (identity["kubelet"]["nodeIP"]["validSubnets"], identity["certSANs"]) == (
        ["10.244.0.0/16"],
        ["127.70.1.10"],
    )
    assert str(spec.route) == f"{NODE} via 127.70.1.10"
    assert spec.route == after.machines[0].route == route_in(spec.model_dump())


def test_a_node_has_what_the_ccm_leaves_out_and_the_csi_plugin_needs(tmp_path):
    pools = {"general": {"labels": {"topology.kubernetes.io/zone": "own"}}}
    cluster = kubevirt.plan(kubevirt.tenant(tmp_path, pools=pools)).cluster
    documents = map(json.loads, patches(cluster, cluster.machines[0]))
    (machine,) = (each["machine"] for each in documents if value_at(each, "machine.nodeLabels"))
    assert machine == {
        "nodeLabels": {"topology.kubernetes.io/region": "dc1", "topology.kubernetes.io/zone": "own"},
        "nodeAnnotations": {"cluster.x-k8s.io/cluster-namespace": "vms-acme"},
    }


@pytest.mark.parametrize("stage", ["held", "retired"])
def test_a_vm_that_is_not_in_the_cluster_is_made_again_with_another_uuid_and_disk(acme, live, stage):
    site = kubevirt.edited(
        live, lambda rows: rows[VM][NODE]["metadata"]["labels"].update({marks.STAGE: stage})
    )
    made, old = kubevirt.plan(acme, site), live.contents.vms[NODE]
    (vm,) = made.vms

    assert (vm.has_predecessor, vm.machine.address) == (True, old.address)
    assert vm.machine.identity != old.uuid
    assert kubevirt.applied(made).contents.vms[NODE].disk_name != old.disk_name
    assert f"the VM {NODE} is deleted and made again" in str(made.effects[0])


def test_a_vm_that_leaves_says_whether_it_holds_volumes_and_keeps_its_room_in_the_quota(tmp_path, acme, live):
    def plug_in(rows):
        volume = {"name": "pvc-1", "dataVolume": {"name": "pvc-1", "hotpluggable": True}}
        rows[VM][NODE]["spec"]["template"]["spec"]["volumes"].append(volume)

    other = kubevirt.tenant(tmp_path / "other", pools={"other": {"count": 1}})
    made = kubevirt.plan(other, kubevirt.edited(live, plug_in))

    assert [(each.machine.name, each.holds_volumes) for each in made.cluster.leaving] == [(NODE, True)]
    assert not kubevirt.plan(other, live).cluster.leaving[0].holds_volumes
    assert hard_limits(made)["count/virtualmachines.kubevirt.io"] == "2"
    assert kubevirt.plan(other, kubevirt.applied(made)).site_settings == made.site_settings
    assert [*ownership.unwanted(live.contents, made.names)] == [
        (VM, NODE),
        (SERVICE, NODE),
        (objects.SECRET, NODE),
    ]


def test_the_quota_is_the_nodes_own_needs_and_the_allowance_in_the_api_servers_spelling(tmp_path):
    allowance = {"loadBalancers": 0, "volumes": 999, "storage": "958Gi"}
    acme = kubevirt.tenant(tmp_path, {"allowance": allowance}, pools={"general": {"disk": "20Gi"}})
    assert hard_limits(kubevirt.plan(acme)) == {
        "count/virtualmachines.kubevirt.io": "1",
        "count/datavolumes.cdi.kubevirt.io": "1k",
        "services.loadbalancers": "1",
        "services.nodeports": "1",
        "requests.storage": "1Ti",
    }


def test_a_rotation_gives_the_controllers_new_tokens_once(tmp_path, acme, live):
    def tokens(plan):
        return [objects.name_in(group[-1]) for group in plan.access.values()]

    rotated = kubevirt.tenant(tmp_path / "rotated", rotation="2")
    made = kubevirt.plan(rotated, live)

    assert tokens(kubevirt.plan(acme, live)) == ["ccm-token-0", "csi-token-0"]
    assert tokens(made) == tokens(kubevirt.plan(acme, live, rotates=True)) == ["ccm-token-1", "csi-token-1"]
    assert tokens(kubevirt.plan(rotated, kubevirt.applied(made))) == tokens(made)


@pytest.mark.parametrize(
    ("fields", "roles"), [({}, ["ccm", "csi"]), ({"csi": False}, ["ccm"]), ({"ccm": False}, [])]
)
def test_only_a_controller_that_runs_has_an_account(tmp_path, fields, roles):
    assert [*kubevirt.plan(kubevirt.tenant(tmp_path, **fields)).access] == roles


@pytest.mark.parametrize(("kind", "name"), [(VM, NODE), (SERVICE, NODE), (objects.ROLE, "csi")])
def test_an_object_with_one_of_its_names_but_not_its_label_is_never_taken_over(acme, live, kind, name):
    site = kubevirt.edited(live, lambda rows: rows[kind][name]["metadata"].pop("labels"))
    found = refusal(acme, site)
    assert found.code == "object-unmarked" and f"{kind.name} vms-acme/{name}" in found.message


def test_a_strangers_namespace_is_refused(acme, live):
    site = kubevirt.holding(objects.NAMESPACE.named("vms-acme"), live.contents.rows)
    assert refusal(acme, site).code == "object-unmarked"


def test_an_earlier_tenants_volumes_need_the_operators_word(tmp_path, acme):
    rows = {VM: {}, objects.DATA_VOLUME: {"pvc-1": VOLUME}}
    site = kubevirt.holding(objects.NAMESPACE.named("vms-acme", labels=marks.owned_by("acme")), rows)
    heir = kubevirt.tenant(tmp_path / "heir", {"tenants": {"acme": {"adoptVolumes": True}}})

    assert refusal(acme, site).code == "volumes-kept"
    assert kubevirt.plan(heir, site).is_new


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        ({"id": 2}, "cannot-change", "id cannot change"),
        ({"podSubnet": "10.200.0.0/16"}, "cannot-change", "podSubnet cannot change"),
        ({"pools": {"general": {"disk": "12Gi"}}}, "cannot-change", "never shrinks"),
        ({"site": {"talosService": {"type": "ClusterIP"}}}, "cannot-change", "talosService.type"),
        ({"site": {"volumeClasses": ["gold"]}}, "storage-missing", "It has fast, slow"),
        ({"site": {"diskClass": "gold"}, "retired": [NODE]}, "storage-missing", "`diskClass`"),
    ],
)
def test_an_edit_that_cannot_take_effect_is_refused(tmp_path, live, edit, code, words):
    found = refusal(kubevirt.tenant(tmp_path / "edited", **edit), live)
    assert found.code == code and words in found.message


def test_a_disk_grows_only_in_a_class_that_expands(tmp_path, live):
    larger = {"pools": {"general": {"disk": "200Gi"}}}
    slow = kubevirt.applied(kubevirt.plan(kubevirt.tenant(tmp_path / "slow", {"diskClass": "slow"})))

    assert kubevirt.plan(kubevirt.tenant(tmp_path / "a", **larger), live).new_machines == {}
    assert "slow expands no volume" in refusal(kubevirt.tenant(tmp_path / "b", **larger), slow).message


@pytest.mark.parametrize("site", [{"diskClass": "slow"}, {"nodeSelector": {"example.com/vms": "yes"}}])
def test_a_setting_that_only_new_vms_take_is_warned_of(tmp_path, live, site):
    (text,) = warnings(kubevirt.plan(kubevirt.tenant(tmp_path / "edited", site), live), "differs-from-files")
    assert f"`{next(iter(site))}`" in text


def test_a_lost_service_asks_for_the_address_in_the_certificate_and_no_other_is_dialled(acme, live):
    def readdress(rows):
        rows[SERVICE][NODE]["status"]["loadBalancer"]["ingress"] = [{"ip": "127.70.1.99"}]

    made = kubevirt.plan(acme, kubevirt.edited(live, lambda rows: rows[SERVICE].clear()))

    assert (made.may_need_repairs, made.vms[0].needed_address) == (True, IPv4Address("127.70.1.10"))
    assert refusal(acme, kubevirt.edited(live, readdress)).code == "address-changed"


def test_no_run_starts_without_the_admission_policies_but_a_recovery_does(acme, live):
    site = replace(live, installation=Installation(missing_policies=(objects.SERVICES_POLICY,)))
    assert refusal(acme, site).code == "not-set-up"
    assert kubevirt.plan(acme, site, purpose="recover").new_machines == {}


@pytest.mark.parametrize(
    ("node", "vm", "service", "field"),
    [
        ("127.71.0.2", "10.244.0.5", "10.96.0.1", "networks"),
        ("127.70.0.2", "10.42.0.5", "10.96.0.1", "podSubnet"),
        ("127.70.0.2", "10.244.0.5", "10.43.0.1", "serviceSubnet"),
    ],
)
def test_no_run_starts_while_the_sites_ranges_leave_an_address_of_the_host_cluster_open(
    acme, live, node, vm, service, field
):
    def readdress(rows):
        rows[objects.INSTANCE][NODE]["status"]["interfaces"] = [{"ipAddress": vm}]

    installation = Installation(node_addresses=(IPv4Address(node),), service_address=IPv4Address(service))
    found = refusal(acme, replace(kubevirt.edited(live, readdress), installation=installation))
    assert found.code == "range-wrong" and f"`hostCluster.{field}`" in found.message
