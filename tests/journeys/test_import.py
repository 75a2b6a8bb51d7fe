"""A cluster that was made with talosctl alone, as in Talos's own guide, becomes a tenant."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tenantry.automation.importing.hand_made import read_secrets
from tenantry.clients.talos import image_factory
from tenantry.fleet.plan.schematic import Schematic
from tests.support.site import Cluster, eventually, run

PLAIN = Schematic.for_extensions([])


@pytest.fixture
def site(site):
    machines = f"{site.address(5, 10)}-{site.address(5, 99)}"
    own = {
        "subnet": f"{site.address(5, 0)}/24",
        "machines": machines,
        "vip": site.address(5, 2),
        "link": "enp1s0",
    }
    with site.editing() as fleet:
        fleet.pop("management")
        site.factory = fleet["sites"]["dc1"]["imageFactory"]
        fleet["sites"]["lab"] = {"kind": "static", "imageFactory": site.factory, "tenants": {"acme": own}}
    return site


def make_by_hand(site, folder, member, worker):
    """Its endpoint is the control-plane node's own address, and its nodes have the names that DHCP gave."""

    def talosctl(*arguments, at=None, expect=0):
        target = ("--talosconfig=talosconfig", "-e", at, "-n", at) if at else ()
        return run("talosctl", *arguments, *target, env=site.env, cwd=folder, expect=expect)

    image_factory.register(site.factory, PLAIN)
    host = site.factory.removeprefix("http://")
    patches = [
        {
            "apiVersion": "v1alpha1",
            "kind": "RegistryMirrorConfig",
            "name": host,
            "endpoints": [{"url": site.factory}],
        },
        {"cluster": {"network": {"podSubnets": ["10.42.0.0/16"]}}, "machine": {"nodeLabels": {"rack": "a"}}},
    ]
    talosctl(
        *("gen", "config", "homelab", f"https://{member}:6443", "--kubernetes-version=1.34.3"),
        f"--install-image={host}/metal-installer/{PLAIN.id}:v1.12.6",
        *(f"--config-patch={json.dumps(each)}" for each in patches),
    )
    for address, role in ((member, "controlplane"), (worker, "worker")):
        site.sandbox.add_machine(address)
        configure = "apply-config", "--insecure", f"--file={role}.yaml"
        eventually(
            lambda configure=configure, at=address: not talosctl(*configure, at=at, expect=None).returncode
        )
    eventually(lambda: not talosctl("bootstrap", at=member, expect=None).returncode)
    secrets = read_secrets(folder / "controlplane.yaml")
    expires = datetime.now(UTC) + timedelta(days=1)
    login = secrets.kubeconfig("homelab", f"https://{member}:6443", "admin", ["system:masters"], expires)
    (folder / "kubeconfig").write_text(login)
    cluster = Cluster(site, folder / "kubeconfig")
    eventually(lambda: cluster.kubectl("get", "nodes", "-l=rack", expect=None).stdout.count(" Ready ") == 2)
    return cluster


def identities(cluster):
    return {
        name: (
            node["metadata"]["uid"],
            node["status"]["nodeInfo"]["bootID"],
            node["metadata"]["labels"]["rack"],
        )
        for name, node in cluster.nodes().items()
    }


@pytest.mark.long
@pytest.mark.minutes(3)
def test_a_hand_made_cluster_is_managed_with_no_reset_no_reboot_and_no_new_ca(site, programs, tmp_path):
    member, worker, file = site.address(5, 10), site.address(5, 20), site.fleet / "tenants/acme.yaml"
    by_hand = make_by_hand(site, tmp_path, member, worker)
    before, token = identities(by_hand), by_hand.kubectl("create", "token", "default").stdout
    command = "import", "talos", "acme", f"--secrets={tmp_path / 'controlplane.yaml'}", f"--nodes={member}"

    assert "Add its address to --nodes" in site.tenantry(*command, expect=2).stderr
    drafted = site.tenantry(*command, "-n", worker, "--dry-run").stdout
    assert not file.exists()
    shown = site.tenantry(*command, "-n", worker).stdout
    assert file.read_text() == drafted and shown.count(": no reboot") == 2
    assert f'-> "https://{site.address(5, 2)}:6443"' in shown
    assert "has this cluster already" in site.tenantry(*command, "-n", worker).stdout

    preview = site.tenantry("preview", "acme").stdout
    assert "reconfigured without a reboot" in preview and "disruptive" not in preview
    site.tenantry("up", "acme")
    assert identities(site.cluster("acme")) == identities(by_hand) == before
    review = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": token.strip()},
    }
    assert json.loads(by_hand.kubectl("create", "-f-", "-ojson", given=json.dumps(review)).stdout)["status"][
        "authenticated"
    ]
    assert site.changes("preview", "acme", "--refresh") == []

    site.sandbox.add_machine(added := site.address(5, 21))
    with site.editing("tenants/acme.yaml") as tenant:
        tenant["pools"]["workers"]["addresses"].append(added)
    site.tenantry("up", "acme")
    assert len(by_hand.nodes()) == 3
