"""go-proxmox, a client that was written against real Proxmox hosts, reads and changes the simulator."""

import json

import pytest

from tenantry.clients.talos import image_factory
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.values import GIB
from tests.go_proxmox import build
from tests.support.proxmox_site import ADMIN, PASSWORD, SiteOptions
from tests.support.site import run

# Its first run compiles Go.
pytestmark = pytest.mark.engine


@pytest.mark.parametrize("proxmox", [SiteOptions("8.4"), SiteOptions("9")], ids=str, indirect=True)
def test_it_understands_every_answer_in_the_life_of_a_vm(proxmox):
    proxmox.datacenter.access.users[ADMIN].password = PASSWORD
    image_factory.register(proxmox.factory, schematic := Schematic.for_extensions([]))
    image = schematic.disk_image(proxmox.factory, "nocloud", "1.12.6")

    done = run(build.install(), proxmox.endpoint, proxmox.fleet / "pve-root-ca.pem", ADMIN, PASSWORD, image)

    seen = json.loads(done.stdout)
    assert "VM 500 already exists on node 'pve1'" in seen.pop("takenID")
    assert "shrinking disks is not supported" in seen.pop("shrink")
    assert "500.conf' does not exist" in seen.pop("deleted")
    assert seen == {
        "release": proxmox.datacenter.release.rpartition(".")[0],
        "quorate": 1,
        "members": 3,
        "nextID": 100,
        "hosts": ["pve1 online", "pve2 online", "pve3 online"],
        "cpus": 64,
        "memory": 256 * GIB,
        "bridges": ["vmbr0", "vmbr1"],
        "storages": [["local", "dir", 1], ["local-lvm", "lvmthin", 1]],
        "acl": ["user outside@pve", "token outside@pve!one"],
        "isUserListed": True,
        "isRoleListed": True,
        "task": ["qmcreate", "500", ADMIN, True],
        "log": {"0": "TASK OK"},
        "pending": ["cores", 2, 4],
        "isOwnHostABadTarget": True,
        "policy": "DROP",
        "rules": [["ACCEPT", "6443"]],
        "disks": [["local-lvm:vm-500-disk-0", 20 * GIB, 500]],
        "pool": [[500, "pve2"]],
        "visible": [500],
        "privileges": {"/vms/500": {"VM.Audit": 0, "VM.PowerMgmt": 0}},
        "vm": ["outside", "running", 2, 2 * GIB, 2048],
        "isResizeForbidden": True,
        "tokensTask": "outside@pve",
    }
    assert (proxmox.datacenter.vms, proxmox.volumes("local-lvm")) == ({}, [])
    assert "tenantry/outside" not in proxmox.datacenter.access.pools
