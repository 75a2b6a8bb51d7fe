"""What an operator does with a hosted tenant besides `up`, against its real servers."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.journeys.test_recover import previewed, put_state, recover, state_of
from tests.support import gitea, kubelogin
from tests.support.chaos import Victim
from tests.support.controller import message_of, running
from tests.support.hosted import WITHOUT_CONTROLLERS, HostedTenant, keep_note, kept_note
from tests.support.site import REPOSITORY, eventually, failed, manifest, run

pytestmark = pytest.mark.long

WORKER = "acme-general-1"


@pytest.mark.minutes(10)
def test_a_hosted_tenant_is_checked_recovered_renewed_and_healed(site, tmp_path):
    acme = HostedTenant(site)
    with gitea.serving(tmp_path, oidc=True) as provider:
        acme.host(access=grant(site, provider))
        assert failed(site.findings("doctor", expect=0)) == {}
        acme.tenantry("up")
        keep_note(acme.cluster(), "from the start")
        its_admin_signs_in(site, provider, tmp_path)
    all_is_well(site, acme)
    audit_names_each_breach_and_its_remedies_work(site, acme)
    doctor_finds_what_a_ready_node_does_not_show(site, acme)
    its_management_cluster_is_not_left(site, acme)
    a_lost_state_is_rebuilt_and_no_pod_restarts(site, acme)
    certificates_that_near_their_end_are_renewed(site, acme)
    a_worker_is_replaced_only_while_the_control_plane_is_well(site, acme)
    assert kept_note(acme.cluster()) == "from the start"
    acme.finish_destroy()


def grant(site, provider):
    """Lets hosted API servers dial the provider, and returns a tenant's `access`."""
    provider.add_user("ada")
    application = {"name": "acme", "redirect_uris": kubelogin.REDIRECT_URIS, "confidential_client": False}
    client = provider.ask("POST", "/user/applications/oauth2", **application)
    issuer = {"url": provider.url, "certificateAuthority": provider.ca_file.read_text()}
    with site.editing() as fleet:
        fleet["management"]["hosting"]["oidcIssuers"] = [{**issuer, "networks": [f"{gitea.ADDRESS}/32"]}]
    return {"admins": ["ada@example.com"], "oidc": {"issuer": provider.url, "clientId": client["client_id"]}}


def its_admin_signs_in(site, provider, folder):
    site.tenantry("kubeconfig", "--oidc", f"--out={folder / 'oidc'}")
    kubectl = Path(shutil.which("kubectl", path=site.env["PATH"]))
    ada = kubelogin.Workstation("ada", folder / "ada", kubectl, folder / "oidc", provider.ca_file)
    eventually(lambda: WORKER in ada.kubectl("get", "nodes"), seconds=60)


def finds_nothing(site, command):
    """The sandbox's storage gets warnings of its own."""
    return not [code for _, code, _ in site.findings(command, "acme") if not code.startswith("backing-")]


def all_is_well(site, acme):
    assert finds_nothing(site, "doctor")
    assert finds_nothing(site, "audit")
    (status,) = json.loads(acme.tenantry("status", "--json").stdout)["tenants"]
    assert (status["state"], status["hosted"], status["nodes"]) == ("Ready", True, [WORKER])
    acme.tenantry("talosconfig", "--out", talosconfig := site.root / "talosconfig")
    assert "Server:" in run("talosctl", "--talosconfig", talosconfig, "version", env=site.env).stdout
    assert "its control plane is hosted" in acme.tenantry("rotate", "--ca", "--yes", expect=2).stderr


def audit_names_each_breach_and_its_remedies_work(site, acme):
    def patch(name, operation):
        acme.in_management("patch", name, "--type=json", f"--patch={json.dumps([operation])}")

    patch("networkpolicy/api-server", {"op": "add", "path": "/spec/egress/-", "value": {}})
    command = "/spec/template/spec/containers/0/command/-"
    patch("deployment/scheduler", {"op": "add", "path": command, "value": "--v=2"})
    acme.in_management("delete", "networkpolicy/default-deny")
    site.management.kubectl("label", "namespace", acme.namespace, "pod-security.kubernetes.io/enforce-")

    found = failed(site.findings("audit", "acme", expect=1))
    assert "api-server lets pods dial any address" in found["hosted-network"]
    assert "no NetworkPolicy denies all traffic" in found["hosted-network"]
    assert "`command` of kube-scheduler" in found["hosted-pods"]
    assert "lost its label" in found["hosted-pods"]
    # Sorted, they end with one `up`.
    for remedy in sorted({*re.findall(r"(?m)^(?:kubectl|tenantry) .*", "\n".join(found.values()))}):
        program, *arguments = remedy.split()
        (site.tenantry if program == "tenantry" else site.management.kubectl)(*arguments)
    eventually(lambda: finds_nothing(site, "audit"), seconds=60)

    with site.fault(network_policy="ignored"):
        assert failed(site.findings("audit", "acme", expect=1)).keys() == {"hosted-enforcement"}


def doctor_finds_what_a_ready_node_does_not_show(site, acme):
    acme.in_management("scale", "deployment/konnectivity", "deployment/signer", "--replicas=0")
    eventually(lambda: "hosted-tunnel" in failed(site.findings("doctor", "acme")), seconds=60)
    assert "hosted-signer" in {code for _, code, _ in site.findings("doctor", "acme", expect=1)}
    assert re.search("hosted-acme/signer .* scaled to 0", acme.tenantry("status", expect=1).stdout)
    acme.in_management("scale", "deployment/konnectivity", "deployment/signer", "--replicas=1")
    eventually(lambda: finds_nothing(site, "doctor"), seconds=120)


def its_management_cluster_is_not_left(site, acme):
    refused = acme.tenantry("destroy", "--yes", "--forget-controllers", expect=1)
    assert "Leave out --forget-controllers" in refused.stderr
    acme.tenantry("backup")
    files, state = (site.fleet / "fleet.yaml").read_text(), site.exported_state("acme", "--show-secrets")
    with site.editing() as fleet:
        fleet["management"]["kubeconfig"] = {"file": str(acme.cluster().kubeconfig)}
    with site.no_writes():
        for command in (["up"], ["restore", "--yes", "--force"]):
            assert "leads to another cluster" in acme.tenantry(*command, expect=1).stderr
    (site.fleet / "fleet.yaml").write_text(files)
    assert providers_in(site.exported_state("acme", "--show-secrets")) == providers_in(state)
    assert site.changes("preview") == []


def providers_in(state):
    resources = json.loads(state)["deployment"]["resources"]
    return {
        each["urn"]: each["inputs"]
        for each in resources
        if each["urn"].endswith("::management") and "inputs" in each
    }


def a_lost_state_is_rebuilt_and_no_pod_restarts(site, acme):
    pods, file = acme.pods().keys(), (site.fleet / "tenants/acme.yaml").read_text()
    put_state(site, "acme", None)
    with site.editing("tenants/acme.yaml") as tenant:
        tenant["controlPlane"]["count"] = 3
    result = recover(site, "acme")
    assert (result["state"], result["warnings"]) == ("lost", [])
    assert "etcd grows to 3 members" in previewed(site, "acme")

    (site.fleet / "tenants/acme.yaml").write_text(file)
    state_of(site, "acme").write_text("{")
    assert recover(site, "acme")["state"] == "damaged"
    assert "PRIVATE KEY" not in site.exported_state("acme")
    assert site.changes("preview", "--refresh") == site.changes("up") == []
    assert acme.pods().keys() == pods


def certificates_that_near_their_end_are_renewed(site, acme):
    def certificate():
        secret = site.management.get("secret", "control-plane", "--namespace", acme.namespace)
        return secret["data"]["api-server.crt"]

    before, servers = certificate(), acme.pods("api-server").keys()
    state = json.loads(site.exported_state("acme"))
    (issued,) = (each for each in state["deployment"]["resources"] if each["type"].endswith(":Certificates"))
    issued["outputs"]["expires"] = (datetime.now(UTC) + timedelta(days=30)).isoformat()
    stack = "--stack=organization/tenantry/acme"
    run("pulumi", "stack", "import", stack, env=site.env, given=json.dumps(state))

    assert "update Certificates certificates" in site.changes("up")
    assert certificate() != before
    assert not acme.pods("api-server").keys() & servers
    eventually(lambda: finds_nothing(site, "doctor"), seconds=120)


def a_worker_is_replaced_only_while_the_control_plane_is_well(site, acme):
    with site.editing() as fleet:
        fleet["runner"] = {"intervals": {"sweep": "2s"}, "replaceAfter": "1s"}
    before = site.vms("acme")[WORKER]["smbios1"]

    def is_held_back():
        view = replica.tenant("acme")
        return "Healing" in str(view["conditions"]) and "is failing too" in message_of(view, "Healing")

    with running(site.root / "controller", site.env) as replica:
        replica.wait_until("acme", state="Ready", hosted=True)
        assert 'tenantry_tenant_hosted{site="dc1",tenant="acme"} 1' in replica.ask("/metrics").text
        acme.in_management("scale", "deployment/signer", "--replicas=0")
        with site.fault(machine=site.address(1, 10)):
            eventually(is_held_back)
            assert "replace acme" not in replica.runs()
            acme.in_management("scale", "deployment/signer", "--replicas=1")
            replica.wait_for("step-began", message=f"creating VM {WORKER}")
        replica.wait_until("acme", state="Ready")
    assert site.vms("acme")[WORKER]["smbios1"] != before


@pytest.mark.minutes(3)
def test_plain_pulumi_deletes_nothing_of_a_management_cluster_that_hosts_a_tenant(site):
    hub = Victim(site, 1, "hub")
    hub.write({**WITHOUT_CONTROLLERS, "access": {"admins": ["ada"]}})
    with site.editing() as fleet:
        fleet["management"]["hosting"]["managementTenant"] = "hub"
    hub.tenantry("up")
    cluster, namespace = site.cluster("hub"), manifest("Namespace", "hosted-acme", None)
    namespace["metadata"]["labels"] = {"app.kubernetes.io/part-of": "tenantry"}
    cluster.apply(namespace)

    def urns():
        return {each["urn"] for each in json.loads(site.exported_state("hub"))["deployment"]["resources"]}

    before = urns()
    destroy = 'eval "$(tenantry env hub)"; pulumi destroy --yes --stack organization/tenantry/hub'
    refused = run("sh", "-c", destroy, env=site.env, cwd=REPOSITORY, expect="failure")
    assert "hub hosts the control plane of acme" in refused.stdout
    assert urns() == before

    cluster.kubectl("delete", "namespace", "hosted-acme", "--wait=false")
    hub.finish_destroy()
