"""`recover` rebuilds a lost, outdated or truncated state, and touches nothing else."""

import json
import os
import socket
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest
from obstore.store import S3Store

from tests.support import s3
from tests.support.chaos import Victim
from tests.support.site import eventually, run

pytestmark = pytest.mark.long

SMALL = {"pools": {"general": {"count": 1}}, "access": {"admins": [{"user": "ann"}]}}
GROWN = {**SMALL, "controlPlane": {"count": 3}}


def state_of(site, name):
    return site.root / f"run/state/.pulumi/stacks/tenantry/{name}.json"


def put_state(site, name, content):
    """None takes the state away."""
    for path in state_of(site, name).parent.glob(f"{name}.json*"):
        path.unlink()
    if content is not None:
        state_of(site, name).write_bytes(content)


def recover(site, name, *options):
    with site.no_writes():
        (result,) = json.loads(site.tenantry("recover", name, "--json", *options).stdout)["tenants"]
    return result


def previewed(site, name):
    return site.tenantry("preview", name).stdout


@contextmanager
def untouched(site, name):
    """Fails if a VM is written to, or a node is rebooted, wiped or taken out of etcd."""
    cluster = site.cluster(name)

    def seen():
        nodes = cluster.nodes()
        first = next(node for each, node in nodes.items() if "-cp-" in each)
        address = next(
            each["address"] for each in first["status"]["addresses"] if each["type"] == "InternalIP"
        )
        members = site.talosctl(name, address, "etcd", "members").stdout
        boots = {
            each: (node["metadata"]["uid"], node["status"]["nodeInfo"]["bootID"])
            for each, node in nodes.items()
        }
        return boots, sorted(members.splitlines()), cluster.get("namespace", "kube-system")["metadata"]["uid"]

    before, first_request = seen(), len(site.requests())
    yield
    assert [r for r in site.requests()[first_request:] if r["method"] != "GET" and "/qemu" in r["path"]] == []
    assert seen() == before


@pytest.mark.minutes(16)
def test_a_state_that_is_lost_outdated_or_truncated_is_rebuilt(site):
    victim = Victim(site, 1, "acme")
    victim.write(SMALL)
    victim.tenantry("up")
    of_one_node = state_of(site, "acme").read_bytes()
    assert "nothing to do" in victim.tenantry("recover", "--yes").stdout
    assert state_of(site, "acme").read_bytes() == of_one_node
    victim.write(GROWN)
    victim.tenantry("up")

    with untouched(site, "acme"):
        an_outdated_state_needs_no_backup_and_its_old_file_is_not_applied(site, victim, of_one_node)
        a_lost_state_takes_the_cas_of_a_backup_even_after_a_kill(site, victim)
        the_lock_of_another_run_is_respected(site, victim)
    a_host_that_is_down_loses_no_vm(site, victim)
    with untouched(site, "acme"):
        a_truncated_state_is_kept_and_a_token_without_a_secret_is_issued_anew(site, victim)
    a_file_that_differs_is_applied_by_the_next_up(site, victim)
    put_state(site, "acme", b"")
    assert recover(site, "acme")["state"] == "damaged"
    victim.finish_destroy()


def an_outdated_state_needs_no_backup_and_its_old_file_is_not_applied(site, victim, of_one_node):
    put_state(site, "acme", of_one_node)
    victim.write(SMALL)
    assert "tenantry recover acme" in victim.tenantry("up", expect=1).stderr
    result = recover(site, "acme")
    assert (result["state"], result["backup"], result["warnings"]) == ("outdated", None, [])
    assert "tenantry recover" not in victim.tenantry("status", expect=None).stdout.partition("last runs")[0]
    assert "ciphertext" in Path(result["kept"]).read_text()
    shown = previewed(site, "acme")
    assert "drained, taken out of etcd, and deleted: acme-cp-2, acme-cp-3" in shown
    assert "delete VM acme-cp-3" in shown
    victim.write(GROWN)
    assert site.changes("preview") == []


def a_lost_state_takes_the_cas_of_a_backup_even_after_a_kill(site, victim):
    state = state_of(site, "acme").read_bytes()
    put_state(site, "acme", None)
    assert "has the CAs of acme's cluster" in victim.tenantry("recover", expect=1).stderr
    assert "tenantry recover acme" in victim.tenantry("kubeconfig", expect=1).stderr
    put_state(site, "acme", state[:5000])
    state_of(site, "acme").with_suffix(".json.bak").write_bytes(state)
    assert recover(site, "acme")["backup"] is None
    victim.tenantry("backup")

    put_state(site, "acme", None)
    with site.running("recover", "acme") as killed:
        killed.says("reading what is live")
        first_request = len(site.requests())
        eventually(
            lambda: any(
                each["path"] == "/access/users/tenantry-acme-ccm@pve"
                for each in site.requests()[first_request:]
            )
        )
        killed.kill()
    result = recover(site, "acme")
    assert (result["state"], result["kept"], result["warnings"]) == ("lost", None, [])
    assert result["backup"].endswith("-manual.backup")
    secret = site.controller_token("acme", "ccm").rpartition("=")[2]
    assert secret not in state_of(site, "acme").read_text()
    assert site.changes("preview") == site.changes("preview", "--refresh") == []
    with site.no_writes():
        assert site.changes("up", "--force") == []


def the_lock_of_another_run_is_respected(site, victim):
    lock = site.root / "run/state/.pulumi/locks/organization/tenantry/acme/other.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    holder = {"pid": os.getpid(), "username": "ops", "hostname": socket.gethostname()}
    lock.write_text(json.dumps(holder | {"timestamp": datetime.now(UTC).isoformat()}))
    assert "Another run holds this stack (ops@" in victim.tenantry("recover", expect=1).stderr
    lock.unlink()


def a_host_that_is_down_loses_no_vm(site, victim):
    vms = site.vms("acme")
    host = next(vm["node"] for vm in vms.values() if vm["node"] not in ("pve1", vms["acme-cp-1"]["node"]))
    put_state(site, "acme", None)
    with site.fault(host=host):
        assert "could not be read" in recover(site, "acme")["warnings"][-1]
    # Only the config of the silent nodes is yet to be checked.
    assert site.changes("preview") == ["update Rollout nodes"]
    for name, vm in vms.items():
        if vm["node"] == host and site.vms("acme")[name]["status"] != "running":
            site.admin("POST", f"{vm['path']}/status/start")
    assert site.changes("up") == ["update Rollout nodes"]


def a_truncated_state_is_kept_and_a_token_without_a_secret_is_issued_anew(site, victim):
    cut = state_of(site, "acme").read_bytes()[:5000]
    put_state(site, "acme", cut)
    for command in ("preview", "up", "status", "talosconfig", "backup"):
        done = victim.tenantry(command, expect=1)
        assert "tenantry recover acme" in done.stdout + done.stderr
    site.management.kubectl("delete", "secret", "csi-controller", "-n", "tenantry-acme")
    result = recover(site, "acme")
    assert (result["state"], Path(result["kept"]).read_bytes()) == ("damaged", cut)
    (warning,) = result["warnings"]
    assert "tenantry-acme-csi@pve, so the next `up` issues a new one" in warning
    assert site.changes("up") == [
        "create ACL TenantryCSI-token",
        "create ACL TenantryCSIVolumes-token",
        "create Token csi",
        "update Release csi-controller",
    ]


def a_file_that_differs_is_applied_by_the_next_up(site, victim):
    victim.write({**GROWN, "talos": "1.12.7", "pools": {"general": {"count": 2, "cpu": 3, "disk": "30Gi"}}})
    put_state(site, "acme", None)
    assert recover(site, "acme")["warnings"] == []
    shown = previewed(site, "acme")
    assert "rebooted one at a time, for Talos 1.12.7, from 1.12.6: acme-cp-1, acme-cp-2, acme-cp-3" in shown
    assert "3 vCPUs (from 2), 30Gi of disk (from 20Gi): acme-general-1" in shown
    assert "joins as a worker: acme-general-2" in shown
    victim.finish_up(["cp-1", "cp-2", "cp-3", "general-1", "general-2"])
    nodes = site.cluster("acme").nodes().values()
    assert {node["status"]["nodeInfo"]["osImage"] for node in nodes} == {"Talos (v1.12.7)"}
    worker = site.vms("acme")["acme-general-1"]
    assert (worker["cores"], "size=30G" in worker["scsi0"]) == (3, True)


@pytest.mark.minutes(2)
def test_the_state_of_a_static_tenant_is_rebuilt_from_its_nodes(site):
    first, worker = site.address(5, 10), site.address(5, 20)
    own = {"subnet": f"{site.address(5, 0)}/24", "machines": f"{first}-{worker}", "vip": site.address(5, 2)}
    with site.editing() as fleet:
        fleet.pop("management")
        factory = fleet["sites"]["dc1"]["imageFactory"]
        fleet["sites"]["lab"] = {
            "kind": "static",
            "imageFactory": factory,
            "tenants": {"acme": own | {"link": "enp1s0"}},
        }
    alone = {"id": 1, "site": "lab", "controlPlane": {"addresses": [first]}}
    grown = {**alone, "pools": {"metal": {"addresses": [worker]}}}
    for address in (first, worker):
        site.sandbox.add_machine(address)
    site.write_tenant("acme", **alone)
    site.tenantry("up")
    site.tenantry("backup")
    of_one_node = state_of(site, "acme").read_bytes()
    site.write_tenant("acme", **grown)
    site.tenantry("up")

    with untouched(site, "acme"):
        assert recover(site, "acme")["state"] == "sound"
        put_state(site, "acme", None)
        site.write_tenant("acme", **grown, serviceSubnet="10.200.0.0/16")
        assert "serviceSubnet is 10.200.0.0/16, but" in site.tenantry("recover", "acme", expect=1).stderr
        site.write_tenant("acme", **grown)
        assert recover(site, "acme")["state"] == "lost"
        assert site.changes("preview") == site.changes("preview", "--refresh") == site.changes("up") == []

        put_state(site, "acme", of_one_node)
        site.write_tenant("acme", **alone, kubernetes="1.34.4")
        assert recover(site, "acme")["state"] == "outdated"
        assert recover(site, "acme")["state"] == "sound"
        shown = previewed(site, "acme")
        assert "drained, and wiped for reuse: acme-metal-" in shown
        assert "Kubernetes goes from 1.34.3 to 1.34.4" in shown

    site.tenantry("destroy", "acme", "--yes")
    for address in (first, worker):
        ask = ["talosctl", "version", "--insecure", "-e", address, "-n", address]
        eventually(lambda ask=ask: "maintenance mode" in run(*ask, env=site.env, expect=None).stderr)


def test_a_truncated_state_in_s3_is_moved_aside_if_the_site_lacks_its_tenant(site):
    site.write_tenant("acme", id=1)
    address, cut = site.address(0, 200), b'{"version": 3, "checkp'
    with s3.serving(site.root / "s3", address, "state") as env:
        login = {"access_key_id": s3.KEY, "secret_access_key": s3.SECRET, "region": "us-east-1"}
        bucket = S3Store(
            "state", endpoint=f"http://{address}:8333", client_options={"allow_http": True}, **login
        )
        bucket.put(".pulumi/meta.yaml", b"version: 1\n")
        bucket.put(".pulumi/stacks/tenantry/acme.json", cut)
        assert "tenantry recover acme" in site.tenantry("up", env=env, expect=1).stderr
        kept = site.tenantry("recover", "acme", env=env).stdout.rpartition("s3://state/")[2].strip()
        assert bytes(bucket.get(kept).bytes()) == cut
        assert "has no record of acme" in site.tenantry("recover", "acme", env=env, expect=1).stderr
