"""A create that failed is recognised as worth repeating, and what it left does not block the next."""

import pytest

from tenantry.automation.engine import retries
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api import leftovers
from tests.support.proxmox_tenant import ignore_progress

DRIVE, DISK = "local-lvm:vm-101003-cloudinit", "local-lvm:vm-101003-disk-0"


@pytest.fixture
def site(proxmox):
    """Has the disks of acme's only VM, which Proxmox failed to put in its pool."""
    proxmox.read_without_http()
    with proxmox.fault(task="pooljoin"), pytest.raises(TenantryError, match="can't add VM 101003 to pool"):
        proxmox.create_tenant("acme", id=1)
    assert (proxmox.datacenter.vms, sorted(proxmox.volumes("local-lvm"))) == ({}, [DRIVE, DISK])
    return proxmox


def test_the_next_run_makes_the_vm(site):
    site.create_tenant("acme", id=1)
    assert site.vms("acme")["acme-cp-1"]["status"] == "running"


def test_the_preview_names_the_drive_that_goes_and_the_disk_that_stays(site):
    with site.no_writes():
        plan = site.plan("acme", to_write=False)
    assert [each.text for each in plan.effects] == [f"{DRIVE} on pve1, which a former VM left, is deleted"]
    (warning,) = (each for each in plan.warnings if each.code == "disk-left-over")
    assert "no guest of this cluster has VMID 101003" in warning.message
    assert f"`grep -r {DISK} /etc/pve/nodes`" in warning.message
    assert warning.commands == (f"pvesm free {DISK}",)
    leftovers.delete_cloud_init_drives(plan, ignore_progress)
    assert site.volumes("local-lvm") == [DISK]


def remedies_for_disks(site):
    return [each.commands for each in site.diagnose("acme").findings if each.code == "disk-left-over"]


def test_doctor_names_the_disk_once_until_it_is_deleted(site):
    assert remedies_for_disks(site) == [(f"pvesm free {DISK}",)]
    site.create_tenant("acme", id=1)
    assert remedies_for_disks(site) == [(f"pvesm free {DISK}",)]
    site.admin("DELETE", f"/nodes/pve1/storage/local-lvm/content/{DISK}")
    assert remedies_for_disks(site) == []


def test_doctor_names_only_the_tenants_disks_that_nothing_is_known_to_use(live):
    left = live.add_volume("local-lvm", "pve3", "disk-0", 101050)
    live.add_volume("local-lvm", "pve3", "disk-0", 107050)
    live.add_volume("local-lvm", "pve3", "state-before-upgrade", 101003)
    live.admin("POST", "/nodes/pve3/qemu", vmid=101060, scsi0="local-lvm:1")
    assert remedies_for_disks(live) == [(f"pvesm free {left}",)]


def test_doctor_goes_on_if_the_disks_cannot_be_listed(live):
    with live.fault(request="storage/local-lvm/content"):
        diagnosis = live.diagnose("acme")
    assert diagnosis.is_live
    assert any(
        each.code == "not-checked" and "left-over disks" in each.message for each in diagnosis.findings
    )


def test_the_drive_stays_if_a_guest_has_taken_the_vmid_since_the_plan(site):
    plan = site.plan("acme")
    site.admin("POST", "/nodes/pve1/qemu", vmid=101003, ide2=f"{DRIVE},media=cdrom")
    with site.no_writes():
        leftovers.delete_cloud_init_drives(plan, ignore_progress)


def test_no_drive_is_touched_whose_vmid_is_not_about_to_be_used(live):
    live.read_without_http()
    for owner in (101011, 101012, 102010):
        live.add_volume("local-lvm", "pve3", "cloudinit", owner)
    live.write_tenant("acme", id=1, pools={"general": {"count": 2}})
    before = {*live.volumes("local-lvm")}
    leftovers.delete_cloud_init_drives(live.plan("acme"), ignore_progress)
    assert before - {*live.volumes("local-lvm")} == {"local-lvm:vm-101011-cloudinit"}


@pytest.mark.parametrize("shared", [0, 1])
def test_a_create_that_waits_too_long_for_its_storage_leaves_nothing_and_is_worth_repeating(proxmox, shared):
    proxmox.read_without_http()
    proxmox.admin("POST", "/storage", storage="slow", type="dir", path="/mnt/slow", shared=shared)
    proxmox.configure(bootDisks="slow")
    proxmox.write_tenant("acme", id=1, controlPlane={"count": 3})
    acme, api = proxmox.declare("acme"), proxmox.client()
    first, second, _ = acme.plan.vms
    acme.pool().create(ignore_progress)
    proxmox.datacenter.lock_seconds = 0
    with proxmox.fault(task="allocate", effect="delay", delay=600):
        rival = {"vmid": 101500, "pool": "tenantry/acme", "scsi0": "slow:1"}
        api.post(f"/nodes/{(second if shared else first).host}/qemu", **rival)
        with pytest.raises(TenantryError, match="unable to create VM 101003") as failed:
            acme.create(api)
    assert (proxmox.datacenter.vms.keys(), proxmox.volumes("slow")) == ({101500}, [])
    assert retries.is_transient(acme.plan.tenant, [str(failed.value)])
