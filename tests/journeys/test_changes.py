"""Edits to a live tenant, and what an admin may do to it behind Tenantry's back.

The order of each procedure, and its failures and kills, are tested on fake nodes in tests/unit/provider.
"""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509

from tenantry.sandbox.faults import Fault
from tests.support.site import eventually, manifest, taint_keys

pytestmark = pytest.mark.long


@pytest.mark.minutes(4)
def test_a_live_tenant_follows_its_file_and_recovers_from_what_an_admin_does(site):
    create_tenant(site)
    acme = site.cluster("acme")

    nodes_carry_what_their_pool_says(acme)
    a_static_machine_is_under_no_cloud_controller(site, acme)
    for port in (6443, 50000):
        every_endpoint_name_is_in_the_certificate(site, port)
    the_guest_agent_is_never_waited_for(site)

    a_resize_waits_for_a_disruption_budget_and_is_then_a_power_cycle(site, acme)
    labels_and_taints_change_without_a_reboot(site, acme)
    a_vm_that_an_admin_migrated_stays_where_it_is(site)
    pools_come_and_go_in_spite_of_an_interruption_and_the_others_keep_what_they_have(site, acme)
    a_vm_and_a_user_that_were_deleted_by_hand_come_back_with_refresh(site, acme)
    rules_change_on_a_running_vm_even_if_a_reply_is_lost_and_no_step_opens_it(site)


def create_tenant(site):
    site.tenantry("sandbox", "machine", site.address(1, 200))
    site.sandbox.as_root("rbd namespace create kubernetes/acme")
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["volumes"] = {"type": "rbd", "pool": "kubernetes", "namespace": "{tenant}"}
    general = {
        "count": 1,
        "labels": {"example.com/tier": "app"},
        "annotations": {"example.com/a": "{{ $(b) }}"},
    }
    site.write_tenant(
        "acme",
        id=1,
        pools={
            "general": general,
            "gpu": {"count": 1, "taints": ["example.com/gpu=true:NoSchedule"]},
            "metal": {"addresses": [site.address(1, 200)]},
        },
        endpointNames=["k8s.example.com"],
        extensions=["siderolabs/qemu-guest-agent"],
    )
    site.tenantry("up")


def boot_id(site, slot):
    return site.talosctl("acme", site.address(1, slot), "read", "/proc/sys/kernel/random/boot_id").stdout


def nodes_carry_what_their_pool_says(acme):
    nodes = acme.nodes()
    assert nodes["acme-general-1"]["metadata"]["labels"]["example.com/tier"] == "app"
    assert nodes["acme-general-1"]["metadata"]["annotations"]["example.com/a"] == "{{ $(b) }}"
    assert taint_keys(nodes["acme-gpu-1"]) == {"example.com/gpu"}
    assert taint_keys(nodes["acme-cp-1"]) == {"node-role.kubernetes.io/control-plane"}


def a_static_machine_is_under_no_cloud_controller(site, acme):
    (metal,) = (node for name, node in acme.nodes().items() if "metal" in name)
    assert metal["spec"]["providerID"] == f"static://acme/{site.address(1, 200)}"
    assert "alpha.kubernetes.io/provided-node-ip" not in metal["metadata"]["annotations"]
    with_plugin = {
        pod["spec"]["nodeName"]
        for pod in acme.get("pods", "-n", "kube-system")
        if "csi" in pod["metadata"]["name"]
    }
    assert with_plugin == {"acme-cp-1", "acme-general-1", "acme-gpu-1"}


def every_endpoint_name_is_in_the_certificate(site, port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection((site.address(1, 3), port))) as connection:
        certificate = x509.load_der_x509_certificate(connection.getpeercert(binary_form=True))
    names = {
        str(name.value)
        for name in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    }
    assert {"k8s.example.com", site.address(1, 2)} <= names


def the_guest_agent_is_never_waited_for(site):
    assert "enabled=1" in site.vms("acme")["acme-cp-1"]["agent"]
    assert not [each for each in site.requests() if "/agent" in each["path"]]


def a_resize_waits_for_a_disruption_budget_and_is_then_a_power_cycle(site, acme):
    acme.run_pod_with_volume("data", "acme-general-1")
    before, boot, other = site.vms("acme")["acme-general-1"], boot_id(site, 10), boot_id(site, 11)
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "data"}}}
    acme.kubectl("label", "pod/data", "app=data")
    acme.apply(manifest("PodDisruptionBudget", "data", budget, "policy/v1"))
    with site.editing("tenants/acme.yaml") as file:
        file["pools"]["general"] |= {"cpu": 4, "disk": "40Gi"}
    with site.running("up") as run:
        run.says("Pod default/data cannot be evicted")
        assert acme.nodes()["acme-general-1"]["spec"]["unschedulable"]
        # The VM has its new settings by this time, and they have detached no volume.
        assert site.vms("acme")["acme-general-1"]["scsi1"] == before["scsi1"]
        acme.kubectl("delete", "poddisruptionbudget/data")
        rest = run.stderr.read()
        assert run.wait() == 0, rest
    assert "unschedulable" not in acme.nodes()["acme-general-1"]["spec"]
    after = site.vms("acme")["acme-general-1"]
    assert (after["scsi0"], after["smbios1"]) == (before["scsi0"].replace("20G", "40G"), before["smbios1"])
    assert acme.nodes()["acme-general-1"]["status"]["capacity"]["cpu"] == "4"
    assert (boot_id(site, 10) != boot, boot_id(site, 11)) == (True, other)
    acme.run_pod_with_volume("data", "acme-general-1")
    assert site.changes("preview", "--refresh") == []


def labels_and_taints_change_without_a_reboot(site, acme):
    boot = boot_id(site, 11)
    with site.editing("tenants/acme.yaml") as file:
        file["pools"]["gpu"] |= {
            "taints": ["example.com/other=1:NoSchedule"],
            "labels": {"example.com/x": "y"},
        }
    assert site.changes("up") == ["update Release proxmox-csi-node", "update Rollout nodes"]
    eventually(lambda: acme.nodes()["acme-gpu-1"]["metadata"]["labels"].get("example.com/x") == "y")
    assert taint_keys(acme.nodes()["acme-gpu-1"]) == {"example.com/other"}
    assert boot_id(site, 11) == boot


def a_vm_that_an_admin_migrated_stays_where_it_is(site):
    vm = site.vms("acme")["acme-gpu-1"]
    target = next(host for host in ("pve1", "pve2") if host != vm["node"])
    site.admin("POST", f"{vm['path']}/migrate", target=target, online=1, **{"with-local-disks": 1})
    with site.no_writes():
        assert site.changes("up") == []
        assert site.changes("up", "--refresh") == []
    assert site.vms("acme")["acme-gpu-1"]["node"] == target


def pools_come_and_go_in_spite_of_an_interruption_and_the_others_keep_what_they_have(site, acme):
    before = site.vms("acme")
    with site.editing("tenants/acme.yaml") as file:
        file["pools"] = {"added": {"count": 1}, "general": file["pools"]["general"]}
    with site.fault(machine=site.address(1, 12)), site.running("up") as run:
        run.says("waiting: acme-added-1 does not answer")
        run.terminate()
        assert "Interrupted" in run.stderr.read()
    site.tenantry("up")
    after = site.vms("acme")
    assert acme.nodes().keys() == after.keys() == {"acme-cp-1", "acme-added-1", "acme-general-1"}
    assert after["acme-added-1"]["vmid"] == 101012
    assert all(after[name] == before[name] for name in ("acme-cp-1", "acme-general-1"))
    asking = ("acme", site.address(1, 200), "version", "--insecure")
    eventually(lambda: "maintenance mode" in site.talosctl(*asking, expect=None).stderr)
    assert site.changes("preview", "--refresh") == []


def a_vm_and_a_user_that_were_deleted_by_hand_come_back_with_refresh(site, acme):
    def ccm_pods():
        pods = site.management.get("pods", "-n", "tenantry-acme", "-l", "app.kubernetes.io/name=ccm")
        return {pod["metadata"]["name"] for pod in pods}

    vm, pods, token = site.vms("acme")["acme-added-1"], ccm_pods(), site.controller_token("acme", "ccm")
    site.admin("POST", f"{vm['path']}/status/stop")
    site.admin("DELETE", vm["path"])
    assert "--refresh" in site.tenantry("up", expect=1).stderr
    site.admin("DELETE", "/access/users/tenantry-acme-ccm@pve")
    site.tenantry("up", "--refresh")

    again = site.vms("acme")["acme-added-1"]
    assert (again["vmid"], again["node"]) == (vm["vmid"], vm["node"])
    assert again["smbios1"] != vm["smbios1"]
    assert acme.nodes()["acme-added-1"]["status"]["nodeInfo"]["systemUUID"] in again["smbios1"]
    assert site.controller_token("acme", "ccm") != token
    assert site.ask("GET", "/version", site.controller_token("acme", "ccm")).ok
    assert ccm_pods().isdisjoint(pods)


def rules_change_on_a_running_vm_even_if_a_reply_is_lost_and_no_step_opens_it(site):
    def is_ever_open():
        while not run.done():
            if site.sandbox.connects(site.address(1, 3), site.address(2, 3), 22):
                return True
        return False

    with site.editing("tenants/acme.yaml") as file:
        file["firewall"] = {"ingress": [{"cidr": "203.0.113.0/24", "ports": "30000-32767"}]}
    site.sandbox.inject(Fault(request="POST .*/101003/firewall/rules", effect="lose-reply", times=1))
    with (
        site.fault(request="/101003/firewall/rules", effect="delay", delay=0.02),
        ThreadPoolExecutor() as background,
    ):
        run = background.submit(site.changes, "up")
        assert not is_ever_open()
    assert run.result() == [f"update Firewall acme-{name}-1" for name in ("added", "cp", "general")]
    assert site.sandbox.connects("203.0.113.9", site.address(1, 3), 30080)
    assert [code for _, code, _ in site.findings("audit", expect=0)] == []
