"""The order in which a site's components ask for their resources, under Pulumi's mocks."""

import asyncio
import time

import pulumi
import pytest

from tenantry.components.component import RootComponent
from tenantry.components.site import SiteComponentsArgs
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext
from tenantry.sites.proxmox.api import read_back
from tests.support.proxmox_tenant import CA


class Engine(pulumi.runtime.Mocks):
    """Makes nothing, but calls `on_create` with each resource's type and inputs, in a thread."""

    def __init__(self, on_create):
        self._on_create = on_create

    def new_resource(self, args):
        self._on_create(args.typ.rpartition(":")[2], args.inputs)
        return args.name, args.inputs

    def call(self, args):
        raise AssertionError("the program calls no provider function")


@pytest.fixture
def declare(proxmox, monkeypatch):
    monkeypatch.setattr(read_back, "check_machines", lambda plan: None)

    def declare(on_create=lambda kind, inputs: None, *, preview=False):
        tenant = proxmox.tenant("acme")
        kind = kind_of(tenant.site)
        plan = kind.plan(tenant, kind.observe(tenant, to_write=True), PlanContext())

        def program():
            parent = RootComponent("tenantry:index:TenantCluster", "acme", None)
            site = kind.declare(plan, SiteComponentsArgs(parent, [], pulumi.Output.from_input(CA), 1))
            return pulumi.Output.from_input(site.machines)

        asyncio.set_event_loop(asyncio.new_event_loop())
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(Engine(on_create), stack="acme", preview=preview)
        pulumi.runtime.test(program)()

    return declare


def test_the_image_is_built_once_before_any_download_and_never_for_a_preview(proxmox, declare):
    proxmox.write_tenant("acme", id=1, controlPlane={"count": 3})
    declare(preview=True)
    assert proxmox.factory_requests == []
    before_each_download = []

    def on_create(kind, inputs):
        if kind == "File":
            before_each_download.append([method for method, _ in proxmox.factory_requests])

    declare(on_create)
    assert before_each_download == [["POST", "HEAD"]] * 3


def test_a_static_site_registers_the_empty_schematic_too_but_not_for_a_preview(proxmox, declare):
    with proxmox.editing() as fleet:
        machines = f"{proxmox.address(1, 3)}-{proxmox.address(1, 9)}"
        subnet = f"{proxmox.address(1, 0)}/24"
        grant = {"subnet": subnet, "machines": machines, "vip": proxmox.address(1, 2), "link": "eth0"}
        fleet["sites"]["dc1"] = {
            "kind": "static",
            "imageFactory": proxmox.factory,
            "tenants": {"acme": grant},
        }
    proxmox.write_tenant("acme", id=1, controlPlane={"addresses": [proxmox.address(1, 3)]})
    declare(preview=True)
    assert proxmox.factory_requests == []
    declare()
    assert proxmox.factory_requests == [("POST", "/schematics")]


@pytest.mark.parametrize("shared", [0, 1])
def test_no_more_vms_are_made_at_once_on_a_storage_than_its_limit(proxmox, declare, shared):
    proxmox.admin("POST", "/storage", storage="disks", type="dir", path="/mnt/disks", shared=shared)
    proxmox.configure(bootDisks="disks", hosts=["pve1", "pve2"], limits={"diskWorkPerStorage": 1})
    proxmox.write_tenant("acme", id=1, pools={"general": {"count": 5}})
    under_way, seen = [], []

    def on_create(kind, inputs):
        if kind == "VmLegacy":
            lock = "shared" if shared else inputs["nodeName"]
            under_way.append(lock)
            time.sleep(0.1)
            seen.append(under_way.count(lock))
            under_way.remove(lock)

    declare(on_create)
    assert seen == [1] * 6


def test_a_drive_that_a_former_vm_left_is_gone_before_the_create_but_not_in_a_preview(proxmox, declare):
    proxmox.write_tenant("acme", id=1)
    drive, seen = proxmox.add_volume("local-lvm", "pve1", "cloudinit", 101003), []
    declare(preview=True)
    assert proxmox.volumes("local-lvm") == [drive]
    declare(lambda kind, _: seen.append(proxmox.volumes("local-lvm")) if kind == "VmLegacy" else None)
    assert seen == [[]]
