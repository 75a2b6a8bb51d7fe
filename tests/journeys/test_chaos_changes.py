"""`make chaos`: kills in upgrades, shrinks, reverts, backups and evacuations. The cluster keeps its data."""

import json

import pytest

from tests.support.chaos import SMALL
from tests.support.site import manifest

pytestmark = pytest.mark.chaos

THREE_MEMBERS = {"controlPlane": {"count": 3}, **SMALL}
DATA = {"since": "the start"}


@pytest.fixture
def kill(victim, dice):
    """Kills an `up` at each of these lines of its progress."""

    def kill(*lines):
        for line in lines:
            with victim.keeping_its_ca():
                victim.kill("update", line, dice.uniform(0, 0.4), with_its_watcher=dice.random() < 0.5)

    return kill


def start(victim, fields):
    victim.write(fields)
    victim.tenantry("up")
    cluster = victim.site.cluster(victim.name)
    cluster.apply({**manifest("ConfigMap", "kept", None), "data": DATA})
    return cluster


def finish(victim, cluster, nodes):
    victim.finish_up(nodes)
    assert cluster.get("configmap", "kept")["data"] == DATA
    assert not [name for name, node in cluster.nodes().items() if node["spec"].get("unschedulable")]


def versions(cluster):
    found = (node["status"]["nodeInfo"] for node in cluster.nodes().values())
    return {(info["osImage"], info["kubeletVersion"]) for info in found}


def members(victim, slot=3):
    rows = victim.site.talosctl(victim.name, victim.site.address(1, slot), "etcd", "members").stdout
    return sorted(row.split()[2] for row in rows.splitlines()[1:])


def configure(site, **settings):
    with site.editing() as fleet:
        fleet["sites"]["dc1"] |= settings


@pytest.mark.minutes(4)
def test_a_killed_backup_leaves_no_secret_and_a_killed_upgrade_is_reverted_or_finished(victim, kill):
    cluster = start(victim, SMALL)
    victim.kill_a_backup()
    saved = [path for path in victim.folder.rglob("*") if path.is_file()]
    assert [path for path in saved if b"crt:" in path.read_bytes() or "snapshot" in path.name] == []
    victim.tenantry("backup")
    assert json.loads(victim.tenantry("backup", "--list", "--json").stdout)["backups"]

    upgraded = {**SMALL, "talos": "1.13.2", "kubernetes": "1.35.1"}
    victim.write(upgraded)
    kill("upgrading t1-cp-1")
    victim.write(SMALL)
    kill("updating Rollout")
    finish(victim, cluster, ["cp-1", "general-1"])
    assert versions(cluster) == {("Talos (v1.12.6)", "v1.34.3")}

    victim.write(upgraded)
    kill("upgrading t1-general-1", "configuring t1-cp-1")
    finish(victim, cluster, ["cp-1", "general-1"])
    assert versions(cluster) == {("Talos (v1.13.2)", "v1.35.1")}


@pytest.mark.minutes(5)
def test_a_killed_shrink_is_reverted_or_finished(victim, kill):
    cluster = start(victim, THREE_MEMBERS)
    victim.write(SMALL)
    victim.kill("update", "out of etcd", once=lambda: len(members(victim)) < 3)
    victim.write(THREE_MEMBERS)
    kill("updating Rollout")
    finish(victim, cluster, ["cp-1", "cp-2", "cp-3", "general-1"])
    assert members(victim) == ["t1-cp-1", "t1-cp-2", "t1-cp-3"]

    victim.write(SMALL)
    kill("draining t1-cp-", "deleting VM")
    finish(victim, cluster, ["cp-1", "general-1"])
    assert members(victim) == ["t1-cp-1"]


@pytest.mark.minutes(5)
def test_a_killed_evacuation_is_finished(site, victim, kill):
    def host_of(node):
        return site.vms(victim.name)[f"t1-{node}"]["node"]

    cluster = start(victim, SMALL)
    configure(
        site,
        draining=[host_of("general-1")],
        hosts=[f"pve{n}" for n in "123" if f"pve{n}" != host_of("cp-1")],
    )
    kill("creating VM", "draining t1-general-1")
    finish(victim, cluster, ["cp-1", "general-2"])

    configure(site, draining=[], lost=[dead := host_of("general-2")])
    with site.fault(host=dead):
        kill("creating VM", "fencing t1-general-2")
        victim.tenantry("up")
        assert cluster.nodes().keys() == {"t1-cp-1", "t1-general-3"}
    configure(site, lost=[])
    kill("deleting VM")
    finish(victim, cluster, ["cp-1", "general-3"])

    site.sandbox.as_root("pveum role modify TenantryPools --privs VM.Migrate --append 1")
    configure(site, draining=[emptied := host_of("cp-1")])
    with site.fault(task="qmigrate", effect="delay", delay=5):
        victim.kill(
            "update", "updating VM", once=lambda: "qmigrate" in str(site.admin("GET", "/cluster/tasks"))
        )
    finish(victim, cluster, ["cp-1", "general-3"])
    assert host_of("cp-1") != emptied
