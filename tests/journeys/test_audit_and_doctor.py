"""`audit` and `doctor` on a live cluster: what they find in the state, in Kubernetes and on the nodes."""

import base64
import json
from contextlib import contextmanager

import pytest

from tests.support.site import eventually, failed, manifest

pytestmark = pytest.mark.long

POOLS = {"general": {"count": 1}}


@pytest.mark.minutes(4)
def test_leaks_are_found_and_ailments_explained(site):
    site.write_tenant("acme", id=1, csi=False, pools=POOLS)
    site.tenantry("up")
    site.findings("audit", expect=0)
    assert site.tenantry("sandbox", "reach", site.address(1, 10), "203.0.113.9", 443).stdout == "passes\n"
    mend_a_rewired_vm_by_a_refresh(site)
    switch_the_isolation_off_and_on(site)
    find_credentials_in_the_cluster_without_showing_them(site)
    pass_nothing_without_the_state(site)
    explain_a_controller_that_loops_with_exit_code_0(site)
    explain_a_controller_that_cannot_resolve_proxmox(site)
    explain_a_node_that_reaches_no_time_server(site)


def mend_a_rewired_vm_by_a_refresh(site):
    vm = site.vms("acme")["acme-general-1"]
    at, nic = vm["path"], vm["net0"].replace("tag=1001", "tag=1002").replace("firewall=1", "firewall=0")
    site.sandbox.as_root(
        f"pvesh create {at}/firewall/rules --type out --action ACCEPT --enable 1\n"
        f"pvesh set {at}/config --net0 {nic} --net1 virtio,bridge=vmbr0"
    )
    assert site.changes("up", "acme", "--refresh") == [
        "update Firewall acme-general-1",
        "update VM acme-general-1",
    ]
    site.findings("audit", "acme", expect=0)


def switch_the_isolation_off_and_on(site):
    for isolate in (False, True):
        with site.editing() as fleet:
            fleet["sites"]["dc1"]["firewall"]["isolate"] = isolate
        site.tenantry("up", "acme")
        found = failed(site.findings("audit", "acme", expect=int(not isolate)))
        assert ("network not isolated" in found.get("not-isolated", "")) != isolate
        assert site.sandbox.connects(site.address(1, 3), site.address(0, 1), 8006) != isolate


def find_credentials_in_the_cluster_without_showing_them(site):
    acme = site.cluster("acme")
    own, provisioners = site.controller_token("acme", "ccm"), site.env["PROXMOX_VE_API_TOKEN"]
    secrets = [each.partition("=")[2] for each in (own, provisioners, site.env["SANDBOX_ADMIN_TOKEN"])]
    env = [{"name": "A", "value": site.env["SANDBOX_ADMIN_TOKEN"]}]
    acme.apply(
        {**manifest("Secret", "own", None), "data": {"a": base64.b64encode(secrets[0].encode()).decode()}},
        {**manifest("ConfigMap", "notes", None), "data": {"a": f"it is {secrets[1]}, I think"}},
        manifest("Pod", "admin", {"containers": [{"name": "a", "image": "example.com/a", "env": env}]}),
    )
    found = failed(site.findings("audit", "acme", expect=1))["credential-in-tenant"]
    acme.kubectl("delete", "secret/own", "configmap/notes", "pod/admin")
    assert "Secret default/own holds the secret of tenantry-acme-ccm@pve!g0" in found
    assert "ConfigMap default/notes holds the credential of site dc1" in found
    assert "Pod default/admin holds a Proxmox token" in found
    assert not [secret for secret in secrets if secret in "".join(site.transcript[-2:])]


def pass_nothing_without_the_state(site):
    wrong = {"PULUMI_CONFIG_PASSPHRASE": "another"}
    ((verdict, _, text),) = site.findings("audit", env=wrong, expect=1)
    assert verdict == "unverified"
    assert "passphrase does not open" in text
    assert "state-unreadable" in failed(site.findings("doctor", "acme", env=wrong))


def doctor(site):
    return failed(site.findings("doctor", "acme"))


@contextmanager
def ccm_patched(site, patch):
    arguments = "deployment/ccm", "-n", "tenantry-acme"
    site.management.kubectl("patch", *arguments, "--type=json", "-p", json.dumps([patch]))
    yield
    site.management.kubectl("rollout", "undo", *arguments)


def explain_a_controller_that_loops_with_exit_code_0(site):
    with ccm_patched(
        site, {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--help"}
    ):
        said = eventually(lambda: "Usage" in (found := doctor(site).get("crash-loop", "")) and found)
    assert "keeps restarting: exit code 0, so it ends by itself" in said


def explain_a_controller_that_cannot_resolve_proxmox(site):
    def write_config(encoded):
        patch = json.dumps({"data": {"config.yaml": encoded}})
        site.management.kubectl("patch", "secret/ccm", "-n", "tenantry-acme", "-p", patch)

    sound = site.management.get("secret", "ccm", "-n", "tenantry-acme")["data"]["config.yaml"]
    write_config(
        base64.b64encode(base64.b64decode(sound).replace(b"https://127.", b"https://pve.127.")).decode()
    )
    with ccm_patched(site, {"op": "add", "path": "/spec/template/metadata/annotations/a", "value": "b"}):
        said = eventually(lambda: doctor(site).get("name-not-resolved"))
        write_config(sound)
    assert "the pod of ccm cannot resolve the name of Proxmox" in said
    # A pod of the earlier revision may have started while the config was broken.
    site.management.kubectl("rollout", "restart", "deployment/ccm", "-n", "tenantry-acme")
    eventually(lambda: not doctor(site))


def explain_a_node_that_reaches_no_time_server(site):
    """Each run takes the node as far as it gets in a moment, so no long timeout has to expire."""
    clock = {"apiVersion": "v1alpha1", "kind": "TimeSyncConfig", "ntp": {"servers": [site.address(0, 123)]}}
    site.write_tenant("acme", id=1, csi=False, pools={**POOLS, "late": {"patches": [clock]}})
    eventually(
        lambda: (
            "acme-late-1 has not registered" in site.tenantry("up", "acme", "--timeout=5s", expect=1).stderr
        )
    )
    found = eventually(lambda: "time sync" in (found := doctor(site)).get("node-not-joined", "") and found)
    assert found.keys() == {"node-not-joined"}
    assert "Node acme-late-1 has not joined: kubelet says 'Waiting for time sync'" in found["node-not-joined"]
