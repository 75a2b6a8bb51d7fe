"""Whole clusters of machines that wait in maintenance mode, with plain `pulumi` too."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.site import OUTLASTS_A_START, REPOSITORY, TENANTRY, eventually, run, started, taint_keys


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("static"), "--no-management") as site:
        own = {
            "subnet": f"{site.address(5, 0)}/24",
            "machines": f"{site.address(5, 10)}-{site.address(5, 99)}",
            "vip": site.address(5, 2),
            "link": "enp1s0",
        }
        with site.editing() as fleet:
            fleet["sites"]["lab"] = {
                "kind": "static",
                "imageFactory": fleet["sites"]["dc1"]["imageFactory"],
                "tenants": {"acme": own},
            }
        yield site


def write(site, workers, **fields):
    metal = {"addresses": [site.address(5, slot) for slot in workers], "maxUnavailable": 2}
    site.write_tenant(
        "acme",
        id=1,
        site="lab",
        controlPlane={"addresses": [site.address(5, 10)]},
        pools={"metal": metal},
        **fields,
    )


def waits_for_a_config(site, slot):
    asked = run(
        "talosctl",
        "version",
        "--insecure",
        "-e",
        (at := site.address(5, slot)),
        "-n",
        at,
        env=site.env,
        expect=None,
    )
    return "maintenance mode" in asked.stderr


def test_if_eight_of_twenty_never_register_one_failure_names_those_eight(site):
    write(site, range(20, 40))
    for slot in (10, *range(20, 32)):
        site.sandbox.add_machine(site.address(5, slot))
    failure = site.tenantry("up", f"--timeout={OUTLASTS_A_START}s", expect=1).stderr.rpartition("\nacme: ")[2]
    assert failure.count(f"within {OUTLASTS_A_START} s") == 1
    assert sorted(map(int, re.findall(r"- acme-metal-\S+-(\d+) ", failure))) == list(range(32, 40))
    assert len(failure.strip().splitlines()) == 9


def test_those_that_are_removed_are_reset_and_the_rest_make_a_cluster(site):
    write(site, range(20, 23))
    site.tenantry("up")
    nodes = site.cluster("acme").nodes()
    assert sorted(node["spec"]["providerID"] for node in nodes.values()) == [
        f"static://acme/{site.address(5, slot)}" for slot in (10, 20, 21, 22)
    ]
    assert not [node for name, node in nodes.items() if "metal" in name and taint_keys(node)]
    eventually(lambda: waits_for_a_config(site, 31))
    assert "acme: ready (no changes, 0 s)" in site.tenantry("up").stdout.replace("1 s", "0 s")
    site.tenantry("status", "acme")
    assert [code for _, code, _ in site.findings("audit", "acme", expect=0)] == ["not-isolated"]
    assert site.findings("doctor", "acme", expect=0) == []


def test_plain_pulumi_shows_an_upgrade_as_what_it_is_and_keeps_to_max_unavailable(site, tmp_path):
    write(site, range(20, 23), talos="1.12.7", extensions=["siderolabs/iscsi-tools"])
    for name in ("Pulumi.yaml", "__main__.py"):
        (tmp_path / name).write_text((REPOSITORY / name).read_text())
    script = f'eval "$({TENANTRY} env acme)" && pulumi up --stack acme --yes'
    acme, most = site.cluster("acme"), 0
    with ThreadPoolExecutor() as background:
        upgrade = background.submit(
            run, "sh", "-c", script, env=site.env | {"TMPDIR": str(tmp_path)}, cwd=tmp_path
        )
        while not upgrade.done():
            listed = acme.kubectl("get", "nodes", expect=None).stdout
            most = max(most, len(re.findall(r"metal\S+ +\S*SchedulingDisabled", listed)))
            time.sleep(0.2)
    assert (
        "disruptive: rebooted 2 at a time, for Talos 1.12.7, from 1.12.6: acme-metal-"
        in upgrade.result().stdout
    )
    assert most == 2
    assert {node["status"]["nodeInfo"]["osImage"] for node in acme.nodes().values()} == {"Talos (v1.12.7)"}
    assert len(list((site.root / "run/backups/acme").iterdir())) == 1


def test_a_machine_that_is_used_again_gets_the_talos_of_its_cluster(site):
    write(site, range(20, 24), talos="1.12.7", extensions=["siderolabs/iscsi-tools"])
    site.tenantry("up")
    assert [node["status"]["nodeInfo"]["osImage"] for node in site.cluster("acme").nodes().values()] == [
        "Talos (v1.12.7)"
    ] * 5


def test_its_networks_cannot_change_and_a_destroy_resets_every_machine(site):
    write(
        site, range(20, 23), talos="1.12.7", extensions=["siderolabs/iscsi-tools"], podSubnet="10.200.0.0/16"
    )
    assert "podSubnet cannot change from 10.244.0.0/16" in site.tenantry("up", expect=1).stderr
    site.tenantry("destroy", "acme", "--yes")
    eventually(lambda: all(waits_for_a_config(site, slot) for slot in (10, 20, 21, 22)))
