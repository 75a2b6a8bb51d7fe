"""What `site-setup` and `doctor` tell an admin to run grants what is needed, and takes nothing away."""

import re

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.sites.plans import PlanContext
from tests.support.proxmox_site import DIRECTORY_USER, SiteOptions, failures_by_code
from tests.support.site import commands_in

WITH_A_PASSWORD = pytest.mark.parametrize("proxmox", [SiteOptions(password=True)], ids=str, indirect=True)
PATHS = ("/", "/access", "/access/realm/pve", "/nodes/pve1", "/pool/tenantry/acme", "/storage/local")
HOLDERS = [f"--users {DIRECTORY_USER}", "--groups admins"]


def held(site):
    return {
        (path, privilege)
        for path in PATHS
        for privilege in site.admin("GET", "/access/permissions", userid=DIRECTORY_USER, path=path)[path]
    }


def set_up_for_one_who_has(site, role, holder, path="/"):
    """Runs the script's last line for a user who had a role before it. Returns what that role gave."""
    site.read_without_http()
    site.write_tenant("acme", id=1)
    site.as_root(
        f"pveum group add admins\npveum user modify {DIRECTORY_USER} --groups admins\n"
        f"pveum acl modify {path} --roles {role} {holder}"
    )
    before = held(site)
    site.as_root(site.tenantry("site-setup").stdout.splitlines()[-1])
    return before


@WITH_A_PASSWORD
@pytest.mark.parametrize("holder", HOLDERS)
def test_an_administrator_who_is_the_sites_username_keeps_every_right(proxmox, holder):
    before = set_up_for_one_who_has(proxmox, "Administrator", holder)
    assert held(proxmox) == before
    assert proxmox.plan("acme").is_new


@WITH_A_PASSWORD
@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("role", ["PVEAdmin", "PVEAuditor"])
def test_a_user_with_some_rights_is_told_how_to_get_the_rest_and_loses_none(proxmox, role, holder):
    before = set_up_for_one_who_has(proxmox, role, holder)
    said = failures_by_code(proxmox.diagnose("acme").findings)["privilege-missing"]
    assert {*re.findall(r"may lose .* on (\S+);", said)}.isdisjoint({*PATHS, "/nodes", "/storage"})
    proxmox.as_root(commands_in(said))
    assert held(proxmox) > before
    assert proxmox.plan("acme").is_new


@WITH_A_PASSWORD
def test_a_user_whose_acls_are_hidden_is_told_what_the_commands_take_away(proxmox):
    proxmox.as_root("pveum role add Operator --privs Sys.Audit,Sys.Console,Sys.Syslog")
    before = set_up_for_one_who_has(proxmox, "Operator", "--groups admins", "/nodes")
    said = failures_by_code(proxmox.diagnose("acme").findings)["privilege-missing"]
    assert "may lose Sys.Console, Sys.Syslog on /nodes" in said
    proxmox.as_root(commands_in(said))
    assert before - held(proxmox) == {("/nodes/pve1", "Sys.Console"), ("/nodes/pve1", "Sys.Syslog")}


@pytest.mark.parametrize("proxmox", [SiteOptions("9.2")], ids=str, indirect=True)
def test_a_custom_cpu_type_needs_its_mapping_from_9_2_on(proxmox):
    proxmox.read_without_http()
    proxmox.configure(cpuType="custom-avx")
    proxmox.write_tenant("acme", id=1)
    with (
        proxmox.no_writes(),
        pytest.raises(TenantryError, match=r"lacks Mapping\.Use on /mapping/cpu/avx"),
    ):
        proxmox.create_tenant("acme", id=1)
    found = proxmox.diagnose("acme").findings
    assert failures_by_code(found).keys() == {"privilege-missing"}
    proxmox.as_root(commands_in("\n".join(map(str, found))))
    proxmox.create_tenant("acme", id=1)
    proxmox.setenv(PROXMOX_VE_API_TOKEN=proxmox.env["PREVIEW_TOKEN"])
    assert not proxmox.plan("acme", to_write=False).is_new


@pytest.mark.parametrize("proxmox", [SiteOptions("9.2")], ids=str, indirect=True)
def test_only_a_new_vm_or_another_cpu_type_needs_the_mapping(proxmox):
    proxmox.read_without_http()
    proxmox.create_tenant("acme", id=1)
    proxmox.configure(cpuType="custom-avx")
    with pytest.raises(TenantryError, match=r"lacks Mapping\.Use .* acme-cp-1"):
        proxmox.plan("acme")

    proxmox.datacenter.vms[101003].config["cpu"] = "cputype=custom-avx"
    assert not proxmox.plan("acme").new_machines
    (told,) = (each for each in proxmox.diagnose("acme").findings if each.code == "privilege-missing")
    assert told.severity == "warning"
    assert "pveum acl modify /mapping/cpu/avx" in commands_in(str(told))

    proxmox.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    with pytest.raises(TenantryError, match=r"lacks Mapping\.Use .* acme-general-1"):
        proxmox.plan("acme")
    tenant = proxmox.tenant("acme")
    assert proxmox.kind.record(tenant, to_write=True)
    proxmox.kind.plan(tenant, proxmox.kind.observe(tenant, to_write=False), PlanContext(purpose="recover"))
    proxmox.setenv(PROXMOX_VE_API_TOKEN=proxmox.env["PREVIEW_TOKEN"])
    assert proxmox.plan("acme", to_write=False).new_machines


@pytest.mark.parametrize("proxmox", [SiteOptions("9.2")], ids=str, indirect=True)
def test_site_setup_grants_the_mapping_only_for_a_custom_cpu_type(proxmox):
    before = proxmox.tenantry("site-setup").stdout
    assert "Mapping.Use" not in before
    proxmox.configure(cpuType="custom-avx")
    script = proxmox.tenantry("site-setup").stdout
    proxmox.as_root("\n".join(line for line in script.splitlines() if line not in before))
    proxmox.create_tenant("acme", id=1)
    assert proxmox.vms("acme")["acme-cp-1"]["cpu"] == "cputype=custom-avx"


@pytest.mark.parametrize("proxmox", [SiteOptions("8.4"), SiteOptions("9")], ids=str, indirect=True)
def test_an_earlier_proxmox_needs_no_new_right_for_a_custom_cpu_type(proxmox):
    proxmox.configure(cpuType="custom-avx")
    proxmox.create_tenant("acme", id=1)
    assert proxmox.vms("acme")["acme-cp-1"]["cpu"] == "cputype=custom-avx"
