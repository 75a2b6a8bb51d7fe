"""The guest agent, whose service holds up a boot until it has its port, and an edit to an inline manifest."""

import json

import pytest

from tests.support.site import eventually, failed

pytestmark = pytest.mark.long

AGENT = ["siderolabs/qemu-guest-agent"]


def inline(**data):
    notes = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes"}, "data": data}
    return [{"cluster": {"inlineManifests": [{"name": "notes", "contents": json.dumps(notes)}]}}]


@pytest.mark.minutes(2)
def test_the_agent_reaches_a_vm_with_its_port_and_spares_a_static_machine(site):
    metal = site.address(1, 200)
    site.sandbox.add_machine(metal)
    fields = {"id": 1, "ccm": False, "pools": {"metal": {"addresses": [metal]}}}
    site.write_tenant("acme", **fields, patches=inline(kept="1", dropped="1"))
    site.tenantry("up")
    acme = site.cluster("acme")
    assert acme.get("configmap", "notes")["data"] == {"kept": "1", "dropped": "1"}
    boot = site.talosctl("acme", metal, "read", "/proc/sys/kernel/random/boot_id").stdout

    site.write_tenant("acme", **fields, patches=inline(kept="2"), extensions=AGENT)
    site.tenantry("up")
    assert "ext-qemu-guest-agent" in site.talosctl("acme", site.address(1, 3), "service").stdout
    assert site.talosctl("acme", metal, "read", "/proc/sys/kernel/random/boot_id").stdout == boot
    assert acme.get("configmap", "notes")["data"] == {"kept": "2"}


@pytest.mark.minutes(2)
def test_a_static_machine_with_the_agent_is_not_called_ready_until_the_agent_is_gone(site):
    address = site.address(5, 10)
    own = {
        "subnet": f"{site.address(5, 0)}/24",
        "machines": f"{address}-{address}",
        "vip": site.address(5, 2),
    }
    with site.editing() as fleet:
        fleet.pop("management")
        factory = fleet["sites"]["dc1"]["imageFactory"]
        fleet["sites"]["lab"] = {
            "kind": "static",
            "imageFactory": factory,
            "tenants": {"acme": own | {"link": "enp1s0"}},
        }
    site.sandbox.add_machine(address)
    fields = {"id": 1, "site": "lab", "controlPlane": {"addresses": [address]}}
    site.write_tenant("acme", **fields, extensions=AGENT)
    with site.running("up") as run:
        run.says("has not ended its boot")
        run.kill()
    assert "ext-qemu-guest-agent" in site.tenantry("up", "--timeout=5s", expect=1).stderr
    assert "out of `extensions`" in eventually(
        lambda: failed(site.findings("doctor", "acme")).get("node-booting")
    )

    site.write_tenant("acme", **fields)
    site.tenantry("up")
    assert failed(site.findings("doctor", "acme")) == {}
