"""`tenantry scale`, and that nothing else undoes it. The autoscaler's side is in test_autoscaling.py."""

import json

import pytest

from tests.support.kinds import KINDS
from tests.support.site import TENANTRY, eventually, run, taint_keys

pytestmark = pytest.mark.long

RECORD = ("configmap", "node-record", "--namespace=tenantry-acme")


@pytest.fixture(params=[name for name, each in KINDS.items() if each.makes_machines])
def kind(request):
    return KINDS[request.param](request.getfixturevalue(KINDS[request.param].fixture))


def write(site, most=3, **fields):
    site.write_tenant("acme", id=1, csi=False, pools={"general": {"min": 0, "max": most}}, **fields)


def assert_has_workers(kind, *numbers):
    nodes = {f"acme-general-{number}" for number in numbers} | (set() if kind.is_hosted else {"acme-cp-1"})
    assert kind.site.cluster("acme").nodes().keys() == kind.machines().keys() == nodes


def order_to_leave(site, staying, leaving):
    """Writes what the autoscaler would."""
    pool = {"nodes": [f"acme-general-{staying}"], "leaving": [f"acme-general-{leaving}"]}
    patch = {"data": {"nodes.json": json.dumps({"format": 1, "pools": {"general": pool}})}}
    site.management.kubectl("patch", *RECORD, "--patch", json.dumps(patch))


@pytest.mark.minutes(4)
def test_a_pool_is_scaled_and_keeps_its_nodes_without_its_record_or_its_state(kind):
    site = kind.site
    write(site)
    site.tenantry("up")
    assert "acme: pool general has 2 nodes" in site.tenantry("scale", "acme", "general", "2").stdout
    assert_has_workers(kind, 1, 2)

    order_to_leave(site, staying=2, leaving=1)
    assert "acme-general-1" in site.tenantry("preview").stdout
    site.tenantry("up")
    assert_has_workers(kind, 2)

    site.management.kubectl("delete", *RECORD)
    with site.no_writes():
        assert site.changes("preview", "--refresh") == []
        site.tenantry("drift", "--check")
    site.findings("doctor", "acme", expect=0)
    site.tenantry("backup", "acme")
    for path in (site.root / "run/state/.pulumi/stacks/tenantry").glob("acme.json*"):
        path.unlink()
    site.tenantry("recover", "acme")
    assert site.changes("preview") == []

    site.tenantry("up")
    site.tenantry("scale", "acme", "general", "0")
    assert_has_workers(kind)


@pytest.mark.minutes(3)
def test_scaling_passes_a_dead_node_and_an_edit_that_is_not_applied(site):
    kind = KINDS["proxmox"](site)
    write(site)
    site.tenantry("up")
    site.tenantry("scale", "acme", "general", "1")

    kind.power_off("acme-general-1")
    cluster = site.cluster("acme")
    eventually(lambda: "node.kubernetes.io/unreachable" in taint_keys(cluster.nodes()["acme-general-1"]))
    write(site, talos="1.12.7", controlPlane={"labels": {"edited": "yes"}})
    assert "acme is not ready" in site.tenantry("scale", "acme", "general", "2", expect=1).stderr
    assert_has_workers(kind, 1, 2)
    nodes = cluster.nodes()
    assert "1.12.6" in nodes["acme-general-2"]["status"]["nodeInfo"]["osImage"]
    assert "edited" not in nodes["acme-cp-1"]["metadata"]["labels"]

    site.tenantry("scale", "acme", "general", "1")
    assert_has_workers(kind, 2)
    write(site)
    site.tenantry("up")
    plain_pulumi_keeps_the_node(site)


def plain_pulumi_keeps_the_node(site):
    site.tenantry("init", site.root / "new")
    for name in ("Pulumi.yaml", "__main__.py"):
        (site.root / "new" / name).rename(site.root / name)
    script = (
        f'eval "$({TENANTRY} env acme)" && pulumi up --stack acme --yes --skip-preview --expect-no-changes'
    )
    run("sh", "-c", script, env=site.env, cwd=site.root)


@pytest.mark.minutes(2)
def test_a_cloud_that_fails_to_make_a_server_is_left_clean_and_status_says_why(cloudstack):
    kind = KINDS["cloudstack"](cloudstack)
    write(cloudstack)
    cloudstack.tenantry("up")
    with cloudstack.fault(task="startVirtualMachine", status=533, message="no capacity"):
        said = cloudstack.tenantry("scale", "acme", "general", "1", expect=1).stderr
    assert "no room for acme-general-1" in said
    assert "NoRoom: The site had no room for acme-general-1" in cloudstack.tenantry("status").stdout
    assert_has_workers(kind)
    assert cloudstack.changes("preview") == []
