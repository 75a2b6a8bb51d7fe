"""What `drift` and `up` find out from Proxmox before, or without, any Pulumi process."""

import json

NAMES = ["t1", "t2", "t3", "t4", "t5"]


def test_the_bulk_read_finds_each_kind_of_drift_in_the_same_few_requests(proxmox):
    for number, name in enumerate(NAMES, 1):
        proxmox.create_tenant(name, id=number)
    deleted, stopped, resized, unpooled, opened = (proxmox.vms(name)[f"{name}-cp-1"] for name in NAMES)
    proxmox.admin("PUT", f"{resized['path']}/config", cores=8)
    for vm in (deleted, stopped, resized):
        proxmox.admin("POST", f"{vm['path']}/status/stop")
    proxmox.admin("POST", f"{resized['path']}/status/start")
    proxmox.admin("DELETE", deleted["path"])
    proxmox.admin("PUT", "/pools", poolid="tenantry/t4", vms=unpooled["vmid"], delete=1)
    proxmox.admin("PUT", f"{opened['path']}/firewall/options", policy_in="ACCEPT")
    with proxmox.recording() as requests:
        report = json.loads(proxmox.tenantry("drift", *NAMES, "--check", "--json", expect=3).stdout)[
            "tenants"
        ]
    # One more for each VM that is not listed.
    assert [each["method"] for each in requests] == ["GET"] * 7
    words = [
        "was deleted",
        "is stopped",
        "has 8 vCPUs and 4Gi, not 2 and",
        "not in the tenant's pool",
    ]
    for tenant, text in zip(report[:4], words, strict=True):
        assert text in "".join(tenant["drift"])
    # Only a full refresh reads a VM's firewall.
    assert report[4]["drift"] == []


def test_up_names_an_orphan_and_writes_nothing(proxmox):
    proxmox.create_tenant("globex", id=2)
    (proxmox.fleet / "tenants/globex.yaml").rename(proxmox.fleet / "tenants/renamed.yaml")
    with proxmox.no_writes():
        result = proxmox.tenantry("up", expect=1)
    assert "globex: orphaned" in result.stdout
    assert "cannot be renamed" in result.stderr


def test_the_read_only_token_cannot_apply(proxmox):
    proxmox.write_tenant("idle", id=2)
    with proxmox.no_writes():
        refusal = proxmox.tenantry(
            "up", "idle", env={"PROXMOX_VE_API_TOKEN": proxmox.env["PREVIEW_TOKEN"]}, expect=1
        )
    assert "tenantry-preview@pve!preview lacks Pool.Allocate" in refusal.stderr


def test_only_a_vm_whose_id_is_free_is_gone(live):
    vms = live.vms("acme")
    live.admin("PUT", "/pools", poolid="tenantry/acme", vms=vms["acme-cp-1"]["vmid"], delete=1)
    live.admin("POST", f"{vms['acme-general-1']['path']}/status/stop")
    live.admin("DELETE", vms["acme-general-1"]["path"])
    live.as_root("pveum pool modify tenantry/acme --vms 102003 --allow-move 1")
    tenants = live.kind.inventory(live.settings).tenants
    assert {node: each.status for live in tenants.values() for node, each in live.machines.items()} == {
        "acme-cp-1": "foreign",
        "acme-general-1": "gone",
        "globex-cp-1": "foreign",
    }
    assert "--vms 101003" in tenants["acme"].machines["acme-cp-1"].remedy


def test_status_and_up_name_a_damaged_ledger(live):
    live.admin("PUT", "/pools", poolid="tenantry/acme", comment="edited")
    (view,) = json.loads(live.tenantry("status", "acme", "--json", expect=1).stdout)["tenants"]
    assert (view["state"], "tenantry/acme" in view["conditions"][0]["message"]) == ("Damaged", True)
    with live.no_writes():
        assert "ledger" in live.tenantry("up", "acme", expect=1).stderr
