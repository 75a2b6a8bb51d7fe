"""The fleet in examples/production, on the sandbox's site."""

import base64
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.support.site import REPOSITORY, commands_in, failed

EXAMPLE = REPOSITORY / "examples/production/stacks"
DEV, PROD = "payments-dev", "payments-prod"
PLANTED = {"HARBOR_PASSWORD": "planted-harbor-4f1c9a77", "PAYMENT_GATEWAY_KEY": "planted-gateway-b03e5d21"}


@pytest.mark.long
@pytest.mark.minutes(12)
def test_two_tenants_come_from_one_profile_and_are_upgraded_inside_a_window(site, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    site.env |= {**PLANTED, "TMPDIR": str(temporary)}
    the_example_is_moved_to_the_sandbox(site)
    # The second bridge and the GPU take rights that a site has only once it uses them.
    site.sandbox.as_root(commands_in(site.tenantry("preview", PROD, expect=1).stderr))
    site.tenantry("preview")
    site.tenantry("up")
    clusters = {name: site.cluster(name) for name in (DEV, PROD)}
    for name, cluster in clusters.items():
        each_has_what_the_profile_gives(site, name, cluster)
    production_has_its_gpu(site, clusters[PROD])
    assert failed(site.findings("audit")) == failed(site.findings("doctor")) == {}
    assert site.tenantry("drift", "--refresh", "--check").stdout == f"{DEV}: no drift\n{PROD}: no drift\n"
    an_upgrade_waits_for_the_window(site, clusters)
    no_planted_secret_shows_anywhere(site, temporary)


def the_example_is_moved_to_the_sandbox(site):
    site.sandbox.equip()
    example = yaml.safe_load((EXAMPLE / "fleet.yaml").read_text())
    shutil.copytree(EXAMPLE, site.fleet, ignore=shutil.ignore_patterns("fleet.yaml"), dirs_exist_ok=True)
    closed = f"{datetime.now(UTC) + timedelta(days=3):%a} 02:00-05:00 UTC"
    with site.editing() as fleet:
        fleet["sites"]["dc1"] = example["sites"]["dc1"] | fleet["sites"]["dc1"]
        # The sandbox's own addresses take the place of all the example's.
        fleet["sites"]["dc1"]["networks"]["storage"]["cidr"] = "127.255.0.0/16"
        fleet |= {key: example[key] for key in ("secrets", "minimum")}
        fleet["runner"] = {"canaries": example["runner"]["canaries"], "windows": [closed]}
    # Fewer nodes show as much.
    with site.editing(f"tenants/{PROD}.yaml") as prod:
        prod["controlPlane"]["count"] = prod["pools"]["db"]["count"] = 1


def each_has_what_the_profile_gives(site, name, cluster):
    node = cluster.nodes()[f"{name}-db-1"]
    assert "node-role.kubernetes.io/database" in node["metadata"]["labels"]
    vm = site.vms(name)[f"{name}-db-1"]
    assert {"bridge=vmbr1", "mtu=9000"} <= set(vm["net1"].split(","))

    number = vm["vmid"] // 1000 - 100
    address = site.address(number, vm["vmid"] % 1000)
    assert resources(site, name, address, "volumestatus")["u-data"]["phase"] == "ready"
    assert f"eth1/127.255.{number}.{vm['vmid'] % 1000}/24" in resources(site, name, address, "address")

    key = cluster.get("secret", "gateway", "-n", "payments")["data"]["key"]
    assert base64.b64decode(key).decode() == PLANTED["PAYMENT_GATEWAY_KEY"]
    config = site.talosctl(name, address, "get", "machineconfig", "-o", "yaml").stdout
    assert PLANTED["HARBOR_PASSWORD"] in config
    assert "fs.inotify.max_user_watches" in config

    storages = {each["parameters"]["storage"] for each in cluster.get("storageclasses")}
    assert storages == {f"tenantry-{name}", f"tenantry-{name}.fast"}


def resources(site, name, address, kind):
    listed = yaml.safe_load_all(site.talosctl(name, address, "get", kind, "-o", "yaml").stdout)
    return {each["metadata"]["id"]: each["spec"] for each in listed}


def production_has_its_gpu(site, cluster):
    vm = site.vms(PROD)[f"{PROD}-gpu-1"]
    assert (vm["machine"], vm["bios"]) == ("q35", "ovmf")
    assert "mapping=a4000" in vm["hostpci0"]
    assert vm["node"] != "pve1"
    extensions = resources(site, PROD, site.address(2, vm["vmid"] % 1000), "extensions")
    assert "nonfree-kmod-nvidia-lts" in {each["metadata"]["name"] for each in extensions.values()}
    assert "nvidia.com/gpu" in {taint["key"] for taint in cluster.nodes()[vm["name"]]["spec"]["taints"]}


def an_upgrade_waits_for_the_window(site, clusters):
    def versions():
        nodes = [node for cluster in clusters.values() for node in cluster.nodes().values()]
        return {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes}

    with site.editing("profiles/payments.yaml") as profile:
        profile["kubernetes"] = "1.34.3"
    assert site.tenantry("preview").stdout.count("kubernetes: from 1.33.4 to 1.34.3") == 2
    site.tenantry("up")
    assert versions() == {"v1.33.4"}
    views = json.loads(site.tenantry("status", "--json").stdout)["tenants"]
    assert [(each["tags"]["stage"], bool(each["waiting"])) for each in views] == [
        ("dev", True),
        ("prod", True),
    ]

    with site.editing() as fleet:
        fleet["runner"]["windows"] = ["daily 00:00-24:00 UTC"]
    site.tenantry("up")
    assert versions() == {"v1.34.3"}
    assert site.tenantry("preview").stdout == f"{DEV}: no changes\n{PROD}: no changes\n"


def no_planted_secret_shows_anywhere(site, temporary):
    site.tenantry("show", PROD)
    folders = [site.fleet, site.root / "run/state", temporary]
    files = [site.sandbox.folder.request_log, *(path for each in folders for path in each.rglob("*"))]
    everything = "".join(site.transcript).encode() + b"".join(p.read_bytes() for p in files if p.is_file())
    forms = [form for each in PLANTED.values() for form in (each.encode(), base64.b64encode(each.encode()))]
    assert [form for form in forms if form in everything] == []
