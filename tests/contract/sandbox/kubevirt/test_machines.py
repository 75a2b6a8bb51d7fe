"""The stand-ins for KubeVirt and CDI, on the real API server, as kubectl sees them."""

import json
import ssl

import pytest

from tenantry.sandbox.sites.kubevirt.objects import SUBRESOURCES
from tests.support.kubevirt_objects import data_volume, edited, virtual_machine
from tests.support.site import eventually, listens, manifest

pytestmark = pytest.mark.engine

DOMAIN = "spec.template.spec.domain"
TALOS = 50000


def talos_answers(address):
    try:
        return bool(ssl.get_server_certificate((address, TALOS), timeout=5))
    except OSError:
        return False


def test_a_vm_is_held_to_the_schema_and_the_webhooks_and_gets_defaults(vms):
    def refusal(thing, changes):
        given = json.dumps(edited(thing, changes))
        return vms.kubectl("create", "--filename=-", given=given, expect=1).stderr

    vm = virtual_machine("one", strategy="Halted")
    assert 'unknown field "spec.template.spec.domain.cpus"' in refusal(vm, {f"{DOMAIN}.cpus": 2})
    assert "must be of type integer" in refusal(vm, {f"{DOMAIN}.cpu.cores": "two"})
    assert "IDE bus is not supported" in refusal(vm, {f"{DOMAIN}.devices.disks.0.disk.bus": "ide"})
    assert "Storage size is missing" in refusal(data_volume("disk"), {"spec.storage.resources": None})
    with vms.site.fault(task="webhook"):
        assert "failed calling webhook" in refusal(vm, {})

    vms.apply(edited(vm, {f"{DOMAIN}.memory.guest": "4096Mi"}))

    stored = vms.get("vm", "one")["spec"]["template"]["spec"]["domain"]
    assert (stored["memory"], stored["machine"]) == ({"guest": "4Gi"}, {"type": "q35"})
    vms.when("dv/one-disk", "status.phase", "Succeeded".__eq__)
    vms.when_it_is("one", "Stopped")
    assert vms.get("vmi") == []


def test_a_vm_boots_restarts_at_another_address_stops_and_takes_its_disk_with_it(vms):
    balanced = vms.expose("one", TALOS)
    vms.add_vm("one")
    eventually(lambda: talos_answers(balanced))
    first = vms.address_of("one")

    vms.patch("vm/one", {f"{DOMAIN}.cpu.cores": 4})
    vms.when_it_says("vm/one", "RestartRequired")
    restarter = vms.login("restarter", (SUBRESOURCES, "virtualmachines/restart", "update"))
    assert vms.act(restarter, "one", "stop").status_code == 403
    assert vms.act(restarter, "one", "restart").status_code == 202
    vms.when("vmi/one", "status.currentCPUTopology.cores", lambda cores: cores == 4)
    assert vms.address_of("one") != first
    eventually(lambda: talos_answers(balanced))
    assert "RestartRequired" not in json.dumps(vms.get("vm", "one")["status"])

    vms.patch("vm/one", {"spec.runStrategy": "Halted"})
    eventually(lambda: vms.get("vmi,pods") == [] and not listens(balanced, TALOS))
    assert "does not support manual restart" in vms.act(restarter, "one", "restart").json()["message"]

    vms.kubectl("delete", "vm/one")
    eventually(lambda: vms.get("dv,pvc") == [])


def test_the_run_strategy_says_what_starts_a_vm_and_what_follows_a_crash(vms):
    operator = vms.login("operator", (SUBRESOURCES, "virtualmachines/start virtualmachines/stop", "update"))
    for name, strategy in (("manual", "Manual"), ("rerun", "RerunOnFailure"), ("once", "Once")):
        vms.add_vm(name, strategy=strategy)
    vms.when_it_is("rerun", "Running")
    vms.when_it_is("once", "Running")
    first = {each["metadata"]["name"]: each["metadata"]["uid"] for each in vms.get("vmi")}
    assert first.keys() == {"rerun", "once"}

    vms.kubectl("delete", "pods", "--selector=kubevirt.io=virt-launcher")
    vms.when("vmi/rerun", "metadata.uid", lambda uid: uid != first["rerun"])
    vms.when("vmi/once", "status.phase", "Failed".__eq__)

    assert vms.act(operator, "once", "start").status_code == 409
    assert vms.act(operator, "manual", "start").status_code == 202
    for name in ("manual", "rerun"):
        vms.when_it_is(name, "Running")
        assert vms.act(operator, name, "stop").status_code == 202
    eventually(lambda: [each["metadata"]["uid"] for each in vms.get("vmi")] == [first["once"]])


def test_pod_security_lets_a_launcher_in_at_baseline_and_not_at_restricted(vms):
    label = "label", "--overwrite", f"namespace/{vms.name}"
    vms.kubectl(*label, "pod-security.kubernetes.io/enforce=restricted")
    vms.add_vm("one")
    vms.when_it_says("vm/one", "violates PodSecurity")

    vms.kubectl(*label, "pod-security.kubernetes.io/enforce=baseline")
    vms.when_it_is("one", "Running")


def test_a_quota_and_a_network_policy_hold_up_a_vm_at_each_step(vms):
    closed = {"podSelector": {}, "policyTypes": ["Egress"]}
    hard = {"requests.storage": "20Gi", "requests.memory": "2Gi"}
    vms.apply(
        manifest("ResourceQuota", "tenant", {"hard": hard}),
        manifest("NetworkPolicy", "closed", closed, "networking.k8s.io/v1"),
    )
    vms.when("quota/tenant", "status.used")

    vms.add_vm("one")
    vms.when_it_says("dv/one-disk", "ErrExceededQuota")
    vms.patch("quota/tenant", {"spec.hard": {"requests.storage": "30Gi"}})
    vms.when_it_says("dv/one-disk", "i/o timeout")
    vms.when_it_is("one", "DataVolumeError")
    vms.kubectl("delete", "networkpolicy/closed")
    vms.when_it_says("vm/one", "exceeded quota: tenant, requested: requests.memory")
    vms.patch("quota/tenant", {"spec.hard": {"requests.memory": "3Gi"}})
    vms.when_it_is("one", "Running")

    own, factory, sandbox = vms.address_of("one"), str(vms.site.sandbox.record.address), vms.site.sandbox
    assert sandbox.connects(own, factory, 8080)
    assert not sandbox.connects(own, factory, 8080, source="10.244.9.9")
    vms.apply(manifest("NetworkPolicy", "closed", closed, "networking.k8s.io/v1"))
    eventually(lambda: not sandbox.connects(own, factory, 8080))


def test_a_local_disk_is_filled_only_once_its_vm_has_a_host_and_can_grow(vms):
    vms.add_vm("one", strategy="Halted", storage_class="local-disks")
    vms.when("dv/one-disk", "status.phase", "PendingPopulation".__eq__)

    vms.patch("vm/one", {"spec.runStrategy": "Always"})
    vms.when_it_is("one", "Running")

    claim = vms.get("pvc", "one-disk")
    assert int(claim["spec"]["resources"]["requests"]["storage"]) > 10.5 * 2**30
    vms.patch("pvc/one-disk", {"spec.resources.requests.storage": "20Gi"})
    vms.when("pvc/one-disk", "status.capacity.storage", "20Gi".__eq__)


@pytest.mark.long
def test_faults_strike_an_import_a_launch_a_guest_and_a_host(vms):
    site, balanced = vms.site, vms.expose("one", TALOS)
    with site.fault(task="import", message="no space left on device"):
        vms.add_vm("one", strategy="Halted")
        vms.when_it_says("dv/one-disk", "no space left on device")
    with site.fault(task="launch"):
        vms.patch("vm/one", {"spec.runStrategy": "Always"})
        vms.when_it_is("one", "CrashLoopBackOff")
    eventually(lambda: talos_answers(balanced))

    with site.fault(machine=balanced):
        eventually(lambda: not talos_answers(balanced))
        assert vms.get("vm", "one")["status"]["printableStatus"] == "Running"
    eventually(lambda: talos_answers(balanced))

    before = vms.get("vmi", "one")
    with site.fault(host=before["status"]["nodeName"]):
        eventually(lambda: not talos_answers(balanced))
    vms.when("vmi/one", "metadata.uid", lambda uid: uid != before["metadata"]["uid"])
    eventually(lambda: talos_answers(balanced))
