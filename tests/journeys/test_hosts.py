"""A host dies and comes back, and another is emptied for repair, with no edit to a tenant's file."""

import json

import pytest

from tests.support.site import eventually, listens, manifest

pytestmark = pytest.mark.long

ZONE = "topology.kubernetes.io/zone"


@pytest.mark.minutes(12)
def test_a_cluster_outlives_a_lost_host_and_leaves_a_draining_one(site):
    configure(site, volumes={"type": "dir", "path": "/srv/tenants/{tenant}", "shared": True})
    site.write_tenant("acme", id=1, controlPlane={"count": 3}, pools={"general": {"count": 2}})
    site.tenantry("up")
    acme, vms = site.cluster("acme"), site.vms("acme")
    acme.apply({**manifest("ConfigMap", "kept", None), "data": {"since": "the start"}})
    host = vms["acme-general-2"]["node"]
    lost = {name: vm for name, vm in vms.items() if vm["node"] == host}
    volume = acme.run_pod_with_volume("database", "acme-general-2")["metadata"]["name"]

    with site.fault(host=host):
        its_nodes_are_replaced_elsewhere_but_the_shared_volume_stays(site, acme, host, lost, volume)
        the_volume_comes_loose_once_the_host_is_confirmed_off(site, acme, host)
    its_old_vms_never_rejoin_and_are_deleted(site, acme, lost)
    a_draining_hosts_vms_migrate_without_a_reboot(site, acme)
    assert acme.get("configmap", "kept")["data"] == {"since": "the start"}


def configure(site, **settings):
    with site.editing() as fleet:
        fleet["sites"]["dc1"] |= settings


def members(site):
    address = site.cluster("acme").nodes()["acme-cp-4"]["status"]["addresses"][0]["address"]
    rows = site.talosctl("acme", address, "etcd", "members").stdout.splitlines()[1:]
    return sorted(row.split()[2] for row in rows)


def report(site, *arguments):
    return json.loads(site.tenantry(*arguments, "--json").stdout)["tenants"][0]


def its_nodes_are_replaced_elsewhere_but_the_shared_volume_stays(site, acme, host, lost, volume):
    (member,) = lost.keys() - {"acme-general-2"}
    configure(site, lost=[host])
    # The host may have held the VIP, which takes a moment to move.
    patch = "patch", "node", member, "--patch", json.dumps({"metadata": {"finalizers": ["example.com/keep"]}})
    eventually(lambda: acme.kubectl(*patch, expect=None).returncode == 0)
    effects = "\n".join(each["text"] for each in report(site, "preview")["effects"])
    assert all(f"{name} (VM {vm['vmid']}) is replaced" in effects for name, vm in lost.items())
    assert volume in "\n".join(report(site, "up")["warnings"])
    assert members(site) == sorted({f"acme-cp-{number}" for number in range(1, 5)} - {member})
    assert {"acme-cp-4", "acme-general-2", "acme-general-3"} <= acme.nodes().keys() - {member}
    assert member not in acme.nodes()
    assert [each["spec"]["nodeName"] for each in acme.get("volumeattachments")] == ["acme-general-2"]
    with site.no_writes():
        assert site.changes("up", "--force", "--refresh") == []


def the_volume_comes_loose_once_the_host_is_confirmed_off(site, acme, host):
    configure(site, poweredOff=[host])
    site.tenantry("up")
    assert "acme-general-2" not in acme.nodes()
    eventually(lambda: not acme.get("volumeattachments"))


def its_old_vms_never_rejoin_and_are_deleted(site, acme, lost):
    before = members(site), acme.nodes().keys()
    for vm in lost.values():
        eventually(lambda vm=vm: listens(site.address(1, vm["vmid"] % 1000), 50000))
    configure(site, lost=[], poweredOff=[])
    deletions = [f"delete VM {name}" for name in sorted(lost)]
    assert [each for each in site.changes("preview") if " VM " in each] == deletions
    assert (members(site), acme.nodes().keys()) == before
    assert [each for each in site.changes("up") if " VM " in each] == deletions
    assert site.vms("acme").keys() == acme.nodes().keys() == before[1]


def a_draining_hosts_vms_migrate_without_a_reboot(site, acme):
    def boots():
        return {name: node["status"]["nodeInfo"]["bootID"] for name, node in acme.nodes().items()}

    before, host = boots(), site.vms("acme")["acme-cp-4"]["node"]
    site.sandbox.as_root("pveum role modify TenantryPools --privs VM.Migrate --append 1")
    configure(site, draining=[host])
    site.tenantry("up")
    hosts = {name: vm["node"] for name, vm in site.vms("acme").items()}
    assert host not in hosts.values()
    assert boots() == before
    eventually(
        lambda: {name: node["metadata"]["labels"][ZONE] for name, node in acme.nodes().items()} == hosts
    )
    with site.fault(host=host), site.no_writes():
        assert site.changes("up", "--force", "--refresh") == []
