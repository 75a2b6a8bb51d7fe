"""A new tenant's first preview and run, with the checks that only the program or the plugin can make."""

import json

import pytest

pytestmark = pytest.mark.long


def test_a_new_tenant_is_checked_and_comes_up_on_an_existing_vnet(site):
    preview_two_tenants_that_do_not_fit_together(site)
    refuse_a_patch_that_talos_refuses(site)
    bring_a_tenant_up_on_a_vnet(site)


def preview_two_tenants_that_do_not_fit_together(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["hosts"] = ["pve2"]
    for number in (2, 3):
        site.write_tenant(f"big{number}", id=number, ccm=False, controlPlane={"memory": "200Gi"})
    with site.no_writes():
        results = json.loads(site.tenantry("preview", "--json", expect=1).stdout)["tenants"]
    for number in (2, 3):
        (site.fleet / f"tenants/big{number}.yaml").unlink()
    with site.editing() as fleet:
        del fleet["sites"]["dc1"]["hosts"]
    assert [host for each in results for host in each["placement"].values()] == ["pve2"]
    (refused,) = (each["error"] for each in results if not each["ok"])
    assert "54Gi of memory left, not 200Gi" in refused
    assert all(each["supplies"] for each in results)


def refuse_a_patch_that_talos_refuses(site):
    site.write_tenant("typo", id=2, patches=[{"machine": {"sysctl": {}}}])
    with site.no_writes():
        assert "unknown keys found" in site.tenantry("up", "typo", expect=2).stderr
    site.tenantry("destroy", "typo", "--yes")
    (site.fleet / "tenants/typo.yaml").unlink()


def bring_a_tenant_up_on_a_vnet(site):
    site.write_tenant("acme", id=1, ccm=False)
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["tenants"] = {"acme": {"network": {"zone": "tenants", "vnet": "acme"}}}
    site.sandbox.as_root(site.tenantry("site-setup", "acme").stdout)
    site.sandbox.as_root(
        "pvesh create /cluster/sdn/zones --zone tenants --type vlan --bridge vmbr0\n"
        "pvesh create /cluster/sdn/vnets --vnet acme --zone tenants --tag 7\n"
        "pvesh set /cluster/sdn"
    )
    site.tenantry("up", "acme")
    assert site.vms("acme")["acme-cp-1"]["net0"].endswith(",bridge=acme,firewall=1")
    assert site.findings("doctor", expect=0) == site.findings("audit", expect=0) == []
