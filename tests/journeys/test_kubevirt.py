"""Tenants on KubeVirt, with no more rights than `site-setup` gives."""

import base64
import json
import re

import pytest

from tests.support.hosted import HostedTenant
from tests.support.site import TENANTRY, eventually, failed, manifest, run, taint_keys

NAMESPACE = "vms-acme"
WORKER = "acme-general-1"


def internal_ip(node):
    return next(each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP")


def vm_address(site):
    instance = site.named("vmi", NAMESPACE).get(WORKER, {})
    return instance.get("status", {}).get("interfaces", [{}])[0].get("ipAddress")


def plugged_in(site):
    volumes = site.named("vm", NAMESPACE)[WORKER]["spec"]["template"]["spec"]["volumes"]
    return [each["name"] for each in volumes if each.get("dataVolume", {}).get("hotpluggable")]


def assert_gone(site, acme):
    eventually(lambda: "-acme " not in site.management.kubectl("get", "namespaces").stdout)
    acme.assert_nothing_runs()


def balanced(name, **spec):
    return manifest("Service", name, {"type": "LoadBalancer", "ports": [{"port": 80}], **spec})


@pytest.mark.minutes(2)
def test_a_tenant_gets_a_load_balancer_and_a_volume_and_is_destroyed(kubevirt):
    site, acme = kubevirt, HostedTenant(kubevirt)
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    acme.tenantry("up")
    cluster = acme.cluster()
    ((name, node),) = cluster.nodes().items()
    assert (name, node["spec"]["providerID"], taint_keys(node)) == (WORKER, f"kubevirt://{WORKER}", set())
    assert (site.named("vm", NAMESPACE).keys(), internal_ip(node)) == ({WORKER}, vm_address(site))

    cluster.apply(balanced("web"))
    volume = cluster.run_pod_with_volume("data", WORKER)["spec"]["csi"]["volumeHandle"]
    given = eventually(lambda: cluster.get("service", "web")["status"]["loadBalancer"])
    assert given in [each["status"]["loadBalancer"] for each in site.named("service", NAMESPACE).values()]
    assert plugged_in(site) == [volume]
    with site.no_writes():
        assert site.changes("preview", "--refresh") == []
    assert site.findings("audit", "acme", expect=0) == []

    assert volume in acme.tenantry("destroy", "--yes", "--delete-volumes").stdout
    assert_gone(site, acme)


@pytest.mark.long
@pytest.mark.minutes(6)
def test_a_tenant_stays_in_its_bounds_and_keeps_its_volume_through_every_change(kubevirt):
    site, acme = kubevirt, HostedTenant(kubevirt)
    acme.host()
    acme.kill("create", f"created VirtualMachine {WORKER}")
    acme.tenantry("up")
    cluster = acme.cluster()
    volume = cluster.run_pod_with_volume("data", WORKER)["spec"]["csi"]["volumeHandle"]
    it_can_claim_no_address_and_no_other_class(site, cluster)
    a_vm_that_restarts_with_another_address_comes_back(site, cluster)
    a_run_that_rotates_and_scales_leaves_the_volume_plugged_in(site, acme, volume)
    a_credential_of_the_host_cluster_is_found_in_the_tenant(site, cluster)

    cluster.apply(balanced("web"))
    eventually(lambda: cluster.get("service", "web")["status"]["loadBalancer"])
    forget = "destroy", "--yes", "--forget-controllers"
    assert "Leave out --forget-controllers" in acme.tenantry(*forget, expect=1).stderr
    # As if the management cluster were another one, and lost.
    site.management.kubectl("delete", "namespace", acme.namespace, "tenantry-acme")
    assert volume in acme.tenantry(*forget).stdout
    assert site.named("vm,service,secret", NAMESPACE) == {}
    eventually(lambda: site.named("dv", NAMESPACE).keys() == {volume})
    assert volume in acme.tenantry("destroy", "--yes", "--delete-volumes").stdout
    eventually(lambda: f"{NAMESPACE} " not in site.management.kubectl("get", "namespaces").stdout)


def it_can_claim_no_address_and_no_other_class(site, cluster):
    def logged(release, words):
        logs = "logs", "-n", "tenantry-acme", f"deployment/{release}", "--all-containers"
        return words in site.management.kubectl(*logs).stdout

    storage_class = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "own"},
        "provisioner": "csi.kubevirt.io",
        "parameters": {"infraStorageClassName": "disks"},
    }
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest("PersistentVolumeClaim", "other", spec | {"storageClassName": "own"})
    volumes = site.named("dv", NAMESPACE).keys()
    cluster.apply(storage_class, claim, balanced("chosen", loadBalancerIP=site.address(0, 250)))

    eventually(lambda: logged("ccm", "may not choose its address"))
    eventually(lambda: logged("csi-controller", "not in the allowed list"))
    assert (site.named("service", NAMESPACE).keys(), site.named("dv", NAMESPACE).keys()) == (
        {WORKER},
        volumes,
    )
    # Not by `site.findings`, which would take the CCM's next attempt for a write of the doctor's.
    assert '"request-refused"' in site.tenantry("doctor", "acme", "--json").stdout
    cluster.kubectl("delete", "service/chosen", "pvc/other")


def a_vm_that_restarts_with_another_address_comes_back(site, cluster):
    before = vm_address(site)
    site.management.kubectl("delete", "vmi", WORKER, "-n", NAMESPACE)
    after = eventually(lambda: vm_address(site))
    assert after != before
    eventually(lambda: internal_ip(cluster.nodes()[WORKER]) == after)
    assert site.changes("up", "--refresh") == []


def a_run_that_rotates_and_scales_leaves_the_volume_plugged_in(site, acme, volume):
    instance = site.named("vmi", NAMESPACE)[WORKER]["metadata"]["uid"]
    acme.host(workers=2, rotation="2")
    acme.tenantry("up", "--refresh")
    assert (plugged_in(site), site.named("vmi", NAMESPACE)[WORKER]["metadata"]["uid"]) == ([volume], instance)
    assert site.named("secret", NAMESPACE).keys() == {WORKER, "acme-general-2", "ccm-token-1", "csi-token-1"}
    assert site.changes("preview", "--refresh") == []


def a_credential_of_the_host_cluster_is_found_in_the_tenant(site, cluster):
    token = base64.b64decode(site.named("secret", NAMESPACE)["csi-token-1"]["data"]["token"]).decode()
    assert site.findings("audit", "acme", expect=0) == []
    cluster.apply({**manifest("ConfigMap", "pasted", None), "data": {"notes": json.dumps([token])}})
    assert "pasted" in failed(site.findings("audit", "acme", expect=1))["credential-in-tenant"]
    assert token not in "".join(site.transcript)


@pytest.mark.long
@pytest.mark.minutes(3)
def test_the_demo_shows_two_tenants_workers(tmp_path):
    shown = run(TENANTRY, "demo", "--kind=kubevirt", cwd=tmp_path).stdout
    assert re.findall(r"(?m)^(\S+) +Ready ", shown) == [WORKER, "acme-general-2", "globex-general-1"]
