"""What a sweep, `doctor` and `audit` make of a KubeVirt tenant's namespace."""

import pytest

from tenantry.fleet.findings import failures
from tenantry.sites.cloud.plan import marks
from tenantry.sites.kubevirt.diagnose import symptoms
from tenantry.sites.kubevirt.diagnose.audit import audit_tenant
from tenantry.sites.kubevirt.diagnose.inventory import inventory_of
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.objects import BINDING, INSTANCE, POLICY, QUOTA, ROLE, SERVICE, VM
from tests.support import kubevirt_fleets as kubevirt

NODE = "acme-general-1"


@pytest.fixture
def acme(tmp_path):
    return kubevirt.tenant(tmp_path)


@pytest.fixture
def after(acme):
    """Returns the live tenant's namespace after an edit."""
    return lambda edit: kubevirt.edited(kubevirt.applied(kubevirt.plan(acme)), edit).contents


def stop(rows):
    rows[VM][NODE]["spec"]["runStrategy"] = "Halted"
    rows[INSTANCE].clear()


def crowd_out(rows):
    unmet = {"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available"}
    rows[INSTANCE][NODE]["status"] = {"phase": "Scheduling", "conditions": [unmet]}
    rows[VM][NODE]["status"] = {"printableStatus": "ErrorUnschedulable"}


def open_up(rows):
    rows[POLICY]["isolation"]["spec"]["egress"].append({})


def lead_elsewhere(rows):
    rows[POLICY]["control-plane"]["spec"]["egress"][0]["to"][0]["ipBlock"]["cidr"] = "127.70.1.8/32"


def claim_an_address(rows):
    service = SERVICE.named("a1", "vms-acme", labels={objects.CLUSTER_NAME: "acme"})
    rows[SERVICE]["a1"] = service | {"spec": {"externalIPs": ["127.70.0.1"]}}


@pytest.mark.parametrize(
    ("edit", "status", "drift"),
    [
        (lambda rows: None, "running", []),
        (stop, "stopped", [f"server {NODE} is stopped"]),
        (lambda rows: rows[VM].clear(), "gone", [f"server {NODE} was deleted"]),
        (
            lambda rows: rows[VM][NODE]["metadata"].pop("labels"),
            "foreign",
            [f"server {NODE} was renamed, or has lost its labels"],
        ),
        (crowd_out, "unknown", []),
        (lambda rows: rows[SERVICE].clear(), "running", [f"Service {NODE} is missing"]),
        (open_up, "running", ["NetworkPolicy isolation is not as the files say"]),
    ],
)
def test_a_sweep_sees_each_vms_state_and_what_was_changed_by_hand(acme, after, edit, status, drift):
    inventory = inventory_of({"acme": after(edit)})
    assert (inventory.tenants["acme"].machines[NODE].status, inventory.drift(acme)) == (status, drift)


def test_a_vm_that_does_not_start_is_explained_in_kubevirts_words(after):
    ((node, finding),) = symptoms.not_started(after(crowd_out))
    assert (node, finding.message) == (NODE, f"the VM {NODE} is ErrorUnschedulable: 0/3 nodes are available")


@pytest.mark.parametrize("labels", [{marks.FORMAT: "99"}, {"tenantry/generation": "x"}])
def test_a_record_that_cannot_be_read_is_not_taken_for_an_absent_tenant(after, labels):
    contents = after(lambda rows: None)
    contents.namespace["metadata"]["labels"] |= labels
    inventory = inventory_of({"acme": contents})
    assert (inventory.tenants, [*inventory.damaged]) == ({}, ["acme"])


@pytest.mark.parametrize(
    ("edit", "codes"),
    [
        (lambda rows: None, []),
        (open_up, ["not-isolated"]),
        (lead_elsewhere, ["not-isolated"]),
        (lambda rows: rows[POLICY].pop("isolation"), ["not-isolated"]),
        (lambda rows: rows[POLICY].update(more=POLICY.named("more")), ["not-isolated"]),
        (lambda rows: rows[POLICY]["control-plane"]["spec"]["egress"][0].pop("ports"), ["not-isolated"]),
        (lambda rows: rows[QUOTA]["tenant"]["spec"]["hard"].clear(), ["quota-changed"]),
        (lambda rows: rows[ROLE]["ccm"]["rules"][0]["verbs"].append("delete"), ["role-wrong"]),
        (claim_an_address, ["address-claimed"]),
    ],
)
def test_the_audit_fails_for_each_gap_in_the_boundary(acme, after, edit, codes):
    contents = after(edit)
    audit = audit_tenant(acme, contents, [*contents.every(BINDING).values()], kubevirt.ENDPOINT)
    assert [each.code for each in failures(audit.findings)] == codes
    assert {path.partition("/")[0] for each in audit.reach for path in each.paths} == {"vms-acme"}


@pytest.mark.parametrize(
    ("subject", "is_ours"),
    [
        ({"kind": "ServiceAccount", "name": "csi", "namespace": "vms-acme"}, True),
        ({"kind": "Group", "name": "system:serviceaccounts:vms-acme"}, True),
        ({"kind": "ServiceAccount", "name": "csi", "namespace": "vms-globex"}, False),
    ],
)
def test_the_audit_finds_rights_that_were_given_elsewhere(acme, after, subject, is_ours):
    binding = objects.CLUSTER_BINDING.named("more") | {"subjects": [subject]}
    assert bool(failures(audit_tenant(acme, after(lambda rows: None), [binding], None).findings)) == is_ours


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("Successfully initialized node acme-general-1", "controller-log"),
        ('Get "https://127.70.1.7:6443/api/v1/nodes": connection refused', "controller-log"),
        (
            'Get "https://127.70.0.1:6443/api/v1/namespaces/vms-acme/services/a1": connection refused',
            "connection-refused",
        ),
        ("Failed to get LoadBalancer service: Unauthorized", "login-refused"),
        ('Failed to create LB a1: services "a1" is forbidden: exceeded quota: tenant', "request-refused"),
    ],
)
def test_a_controllers_log_tells_the_host_clusters_failures_from_the_tenants(acme, line, code):
    controllers = kubevirt.KIND.controllers(acme)
    assert controllers.judge_log(controllers.workloads[0], [line]).code == code


def test_doctor_tells_vms_that_are_yet_to_be_made_from_those_that_are_there(acme):
    new = kubevirt.plan(acme)
    live = kubevirt.plan(acme, kubevirt.applied(new))

    assert symptoms.placement_summary(new).message == "its new VMs can be made: 1 in vms-acme"
    assert symptoms.placement_summary(live).message == "its VMs are all there"
