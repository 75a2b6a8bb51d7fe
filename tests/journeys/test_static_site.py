"""Whole clusters of machines that wait in maintenance mode, with plain `pulumi` too."""

import re

import pytest

from tests.support.site import REPOSITORY, TENANTRY, eventually, run, taint_keys

# The last byte of each machine's address.
CONTROL_PLANE = 10
WORKERS = (20, 21, 22)
UPGRADED = {"talos": "1.12.7", "extensions": ["siderolabs/iscsi-tools"]}


@pytest.fixture
def site(site):
    own = {
        "subnet": f"{site.address(5, 0)}/24",
        "machines": f"{site.address(5, 10)}-{site.address(5, 99)}",
        "vip": site.address(5, 2),
        "link": "enp1s0",
    }
    with site.editing() as fleet:
        fleet.pop("management")
        fleet["sites"]["lab"] = {
            "kind": "static",
            "imageFactory": fleet["sites"]["dc1"]["imageFactory"],
            "tenants": {"acme": own},
        }
    return site


def write(site, workers, **fields):
    metal = {"addresses": [site.address(5, slot) for slot in workers], "maxUnavailable": 2}
    site.write_tenant(
        "acme",
        id=1,
        site="lab",
        controlPlane={"addresses": [site.address(5, CONTROL_PLANE)]},
        pools={"metal": metal} if workers else {},
        **fields,
    )


def add_machines(site, *slots):
    for slot in slots:
        site.sandbox.add_machine(site.address(5, slot))


def waits_for_a_config(site, slot):
    address = site.address(5, slot)
    asked = run("talosctl", "version", "--insecure", "-e", address, "-n", address, env=site.env, expect=None)
    return "maintenance mode" in asked.stderr


def assert_nodes_are(site, workers):
    acme = site.cluster("acme")
    assert sorted(node["spec"]["providerID"] for node in acme.nodes().values()) == [
        f"static://acme/{site.address(5, slot)}" for slot in (CONTROL_PLANE, *workers)
    ]
    # Kubernetes lifts its not-ready taint a moment after a Node is Ready.
    eventually(lambda: not any(taint_keys(node) for name, node in acme.nodes().items() if "metal" in name))


def talos_versions(site):
    return [node["status"]["nodeInfo"]["osImage"] for node in site.cluster("acme").nodes().values()]


def test_a_cluster_comes_up_grows_in_spite_of_a_kill_and_is_destroyed(site):
    worker = WORKERS[0]
    add_machines(site, CONTROL_PLANE)
    write(site, [])
    site.tenantry("up")
    assert site.changes("preview", "--refresh") == []

    # The worker's machine is not there yet, so the run is still waiting when it is killed.
    write(site, [worker])
    with site.running("up") as killed:
        killed.says("waiting: acme-metal-")
        killed.kill()
    add_machines(site, worker)
    site.tenantry("up")
    assert_nodes_are(site, [worker])

    site.tenantry("destroy", "acme", "--yes")
    eventually(lambda: waits_for_a_config(site, CONTROL_PLANE) and waits_for_a_config(site, worker))


@pytest.mark.long
@pytest.mark.minutes(3)
def test_machines_are_removed_upgraded_and_used_again(site, tmp_path):
    one_failure_names_every_machine_that_is_missing(site)
    add_machines(site, CONTROL_PLANE, *WORKERS)
    site.tenantry("up")
    a_machine_that_is_removed_is_reset(site)
    the_cluster_is_healthy_and_a_second_run_changes_nothing(site)
    plain_pulumi_shows_an_upgrade_as_what_it_is(site, tmp_path)
    a_machine_that_is_used_again_gets_the_talos_of_its_cluster(site)
    its_networks_cannot_change_but_it_can_still_be_destroyed(site)


def one_failure_names_every_machine_that_is_missing(site):
    write(site, WORKERS)
    failure = site.tenantry("up", "--timeout=2s", expect=1).stderr.rpartition("\nacme: ")[2]
    assert failure.count("within 2 s") == 1
    silent = re.findall(r"- acme-\S+-(\d+) does not answer", failure)
    assert sorted(map(int, silent)) == [CONTROL_PLANE, *WORKERS]
    # The other two lines are the heading, and that etcd has not started.
    assert len(failure.strip().splitlines()) == len(silent) + 2


def a_machine_that_is_removed_is_reset(site):
    write(site, WORKERS[:-1])
    site.tenantry("up")
    assert_nodes_are(site, WORKERS[:-1])
    eventually(lambda: waits_for_a_config(site, WORKERS[-1]))


def the_cluster_is_healthy_and_a_second_run_changes_nothing(site):
    assert "acme: ready (no changes" in site.tenantry("up").stdout
    site.tenantry("status", "acme")
    assert [code for _, code, _ in site.findings("audit", "acme", expect=0)] == ["not-isolated"]
    assert site.findings("doctor", "acme", expect=0) == []


def plain_pulumi_shows_an_upgrade_as_what_it_is(site, folder):
    write(site, WORKERS[:-1], **UPGRADED)
    for name in ("Pulumi.yaml", "__main__.py"):
        (folder / name).write_text((REPOSITORY / name).read_text())
    script = f'eval "$({TENANTRY} env acme)" && pulumi up --stack acme --yes'
    shown = run("sh", "-c", script, env=site.env | {"TMPDIR": str(folder)}, cwd=folder).stdout
    assert "disruptive: rebooted 2 at a time, for Talos 1.12.7, from 1.12.6: acme-metal-" in shown
    assert talos_versions(site) == ["Talos (v1.12.7)"] * 3
    assert len(list((site.root / "run/backups/acme").iterdir())) == 1


def a_machine_that_is_used_again_gets_the_talos_of_its_cluster(site):
    write(site, WORKERS, **UPGRADED)
    site.tenantry("up")
    assert talos_versions(site) == ["Talos (v1.12.7)"] * 4


def its_networks_cannot_change_but_it_can_still_be_destroyed(site):
    write(site, WORKERS[:-1], **UPGRADED, podSubnet="10.200.0.0/16")
    assert "podSubnet cannot change from 10.244.0.0/16" in site.tenantry("up", expect=1).stderr
    site.tenantry("destroy", "acme", "--yes")
    eventually(lambda: all(waits_for_a_config(site, slot) for slot in (CONTROL_PLANE, *WORKERS)))
