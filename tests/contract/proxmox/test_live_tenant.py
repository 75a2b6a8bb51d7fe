"""What was changed by hand on a live tenant is named: by a plan, a record, `doctor` and the drift check."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.plan import access
from tenantry.sites.state import StoredResource
from tests.support.proxmox_site import failures_by_code
from tests.support.proxmox_tenant import CA
from tests.support.site import commands_in

CCM, CSI = "tenantry-acme-ccm@pve", "tenantry-acme-csi@pve"


@pytest.fixture
def site(live):
    live.read_without_http()
    return live


@pytest.fixture
def vm(site):
    return site.vms("acme")["acme-general-1"]


def record(site, name="acme"):
    with site.no_writes():
        return site.kind.record(site.tenant(name), to_write=True)


def drift(site):
    return site.kind.inventory(site.settings).drift(site.tenant("acme"))


def refusal(site, name="acme"):
    with site.no_writes():
        return site.tenantry("up", name, expect=1).stderr


def statuses(site):
    machines = site.kind.inventory(site.settings).tenants["acme"].machines
    return {node: machine.status for node, machine in machines.items()}


def test_a_sound_tenant_has_a_record_and_nothing_to_report(site):
    found = record(site)
    assert (found.ca, found.volumes["path"]) == (CA, "/srv/tenants/acme")
    assert (found.ownership_problems, found.lost, drift(site)) == ([], [], [])
    diagnosis = site.diagnose("acme")
    assert (diagnosis.is_live, diagnosis.machine_problems, diagnosis.cloud_problems) == (True, {}, {})
    assert failures_by_code(diagnosis.findings) == {}


def test_the_inventory_takes_five_requests_however_many_tenants_there_are(live):
    tenants = live.kind.inventory(live.settings).tenants
    assert len(live.requests()) == 5
    assert {name: each.id for name, each in tenants.items()} == {"acme": 1, "globex": 2}
    stored = StoredResource(
        "", "tenantry:proxmox:Pool", True, outputs=live.created["acme"].pool().model_dump()
    )
    assert tenants["acme"].record == live.kind.read_state([stored]).record


def test_a_filtered_list_does_not_pass_for_a_site_that_was_wiped(site):
    site.admin("PUT", "/access/roles/TenantryPools", privs="Pool.Allocate")
    with pytest.raises(TenantryError, match="cannot see the site's pools"):
        site.kind.inventory(site.settings)
    with pytest.raises(TenantryError, match=r"lacks Pool\.Audit"):
        record(site)


def test_the_read_only_token_plans_a_preview_but_no_run(site):
    site.setenv(PROXMOX_VE_API_TOKEN=site.env["PREVIEW_TOKEN"])
    assert site.plan("acme", to_write=False).ledger.nodes == site.created["acme"].plan.ledger.nodes
    with pytest.raises(TenantryError, match=r"lacks Pool\.Allocate"):
        site.plan("acme")


def test_a_stopped_vm_is_named(site, vm):
    site.admin("POST", f"{vm['path']}/status/stop")
    assert drift(site) == ["VM 101010 (acme-general-1) is stopped"]
    assert statuses(site) == {"acme-cp-1": "running", "acme-general-1": "stopped"}
    problem = site.diagnose("acme").machine_problems["acme-general-1"]
    assert (problem.code, problem.message[:20]) == ("vm-stopped", "VM 101010 is stopped")


def test_a_deleted_vm_is_lost_and_is_planned_again_at_its_address(site, vm):
    site.admin("POST", f"{vm['path']}/status/stop")
    site.admin("DELETE", vm["path"])
    assert record(site).lost == ["acme-general-1"]
    assert statuses(site)["acme-general-1"] == "gone"
    assert site.diagnose("acme").machine_problems["acme-general-1"].code == "vm-missing"
    plan = site.plan("acme")
    assert plan.new_machines.keys() == {"acme-general-1"}
    assert (plan.vms[1].vmid, str(plan.vms[1].machine.address)) == (101010, site.address(1, 10))


def test_a_host_that_is_down_loses_nothing_and_changes_no_plan(site, vm):
    before = site.plan("acme")
    with site.fault(host=vm["node"]):
        during = site.plan("acme")
        assert (record(site).lost, drift(site)) == ([], [])
        assert statuses(site)["acme-general-1"] == "unknown"
        assert site.diagnose("acme").machine_problems["acme-general-1"].code == "host-offline"
    assert (during.ledger, during.vms, during.firewalls) == (before.ledger, before.vms, before.firewalls)
    assert during.new_machines == {}


def test_a_vm_that_left_the_pool_is_neither_forgotten_nor_remade(site):
    site.admin("PUT", "/pools", poolid="tenantry/acme", vms=101010, delete=1)
    found, refused = record(site), refusal(site)
    assert found.lost == []
    assert "put it back in pool tenantry/acme" in str(found.ownership_problems[0])
    assert "put it back in pool tenantry/acme" in refused
    assert "is not in the tenant's pool" in drift(site)[0]
    site.as_root(commands_in(refused))
    assert site.plan("acme").new_machines == {}


def test_a_vm_without_the_mark_stops_the_run(site, vm):
    site.admin("PUT", f"{vm['path']}/config", description="mine")
    assert "VM 101010 lacks the mark" in refusal(site)
    assert [each.code for each in record(site).ownership_problems] == ["vm-unmarked"]


def test_an_edited_ledger_stops_its_own_tenant_and_no_other(site):
    ledger = site.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"]
    site.admin("PUT", "/pools", poolid="tenantry/acme", comment="Acme's VMs")
    assert "is not acme's ledger" in refusal(site)
    with site.no_writes():
        assert "is not acme's ledger" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr
    assert not site.plan("globex").is_new
    site.as_root(f"pveum pool modify tenantry/acme --comment '{ledger}'")
    assert record(site).ca == CA


def test_a_state_that_lacks_a_live_tenant_destroys_and_refreshes_nothing(site):
    for command in [("destroy", "acme", "--yes"), ("preview", "acme", "--refresh")]:
        with site.no_writes():
            assert "is live on its site, but" in site.tenantry(*command, expect=1).stderr


def test_a_copied_id_stops_the_newcomer_and_not_the_live_tenant(site):
    site.write_tenant("copy", id=1)
    with site.no_writes():
        assert "copy: failed" in site.tenantry("up", "copy", expect=2).stdout
    assert site.tenant("acme").clashes
    assert site.plan("acme").new_machines == {}


def test_a_renamed_file_does_not_take_the_live_tenants_vmids(site):
    (site.fleet / "tenants/acme.yaml").rename(site.fleet / "tenants/renamed.yaml")
    assert "tenant acme is live" in refusal(site, "renamed")


def test_a_resized_vm_and_a_lost_storage_are_drift(site, vm):
    site.admin("PUT", f"{vm['path']}/config", cores=16)
    site.admin("POST", f"{vm['path']}/status/reboot")
    site.admin("DELETE", "/storage/tenantry-acme")
    resized, gone, *_ = drift(site)
    assert resized.startswith("VM 101010 (acme-general-1) has 16 vCPUs")
    assert gone == "storage tenantry-acme is gone"


def test_an_acl_that_the_site_lost_is_named_and_the_printed_command_restores_it(site):
    site.admin("PUT", "/access/acl", path="/pool/tenantry/acme", roles="TenantryCSI", users=CSI, delete=1)
    assert drift(site) == [f"{CSI} lacks role TenantryCSI on /pool/tenantry/acme"]
    said = failures_by_code(site.diagnose("acme").findings)["privilege-missing"]
    assert "csi@pve!g0 lacks VM.Audit, VM.Config.Disk on /pool/tenantry/acme" in said
    site.as_root(commands_in(said))
    assert drift(site) == []


@pytest.mark.parametrize("command", [f"user token remove {CCM} g0", f"user modify {CCM} --enable 0"])
def test_a_controller_that_cannot_log_in_is_named(site, command):
    site.as_root(f"pveum {command}")
    assert f"token {CCM}!g0 is gone" in failures_by_code(site.diagnose("acme").findings)["login-refused"]


def test_a_vm_that_the_ccm_cannot_find_is_named(site):
    site.admin("PUT", "/access/acl", path="/vms/101010", roles="NoAccess", users=CCM)
    site.admin("PUT", f"{site.vms('acme')['acme-cp-1']['path']}/config", name="other")
    problems = site.diagnose("acme").cloud_problems
    assert "the CCM's token lacks VM.Audit on /vms/101010" in problems["acme-general-1"].message
    assert problems["acme-cp-1"].code == "vm-altered"


def test_a_controllers_role_that_was_widened_stops_the_run(site):
    site.as_root("pveum role modify TenantryCSI --privs VM.PowerMgmt --append 1")
    refused = refusal(site)
    assert "role TenantryCSI also has VM.PowerMgmt" in refused
    site.as_root(commands_in(refused))
    assert site.admin("GET", "/access/roles/TenantryCSI").keys() == {*access.ROLES["TenantryCSI"]}


def test_a_management_cluster_that_the_isolation_would_cut_off_is_refused(site):
    site.write_tenant("globex", id=2, ccm=False)
    site.enable_controllers(at=site.address(2, 2))
    assert failures_by_code(site.diagnose("acme").findings).keys() == {"management-cut-off"}
    assert "firewall.managementTenant: globex" in refusal(site)
    site.configure(firewall={"managementTenant": "globex"})
    site.declare("acme").create(site.client())
    site.declare("globex").create(site.client())
    assert site.connects(site.address(2, 3), site.address(1, 2), 6443)
    assert not site.connects(site.address(1, 3), site.address(2, 3), 6443)


def test_the_management_cluster_does_not_manage_itself(site):
    site.enable_controllers(at=site.address(2, 2))
    with site.no_writes():
        refused = site.tenantry("up", "globex", expect=2).stderr
    assert "globex.yaml:1: ccm: this is the management cluster" in refused


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (
            "error creating VM: HTTP 403 - Permission check failed",
            "for want of VM.Allocate on /pool/tenantry/acme.",
        ),
        (
            "HTTP 403 - Permission check failed (/storage/local-lvm, Datastore.AllocateSpace)",
            "for want of Datastore.AllocateSpace on /storage/local-lvm.",
        ),
        ("received an HTTP 595 response", "The VM's host is offline"),
    ],
)
def test_a_plugins_failure_gets_its_remedy(site, failure, remedy):
    (said,) = site.kind.remedies(site.tenant("acme"), failure)
    assert remedy in said


def test_a_right_that_was_taken_away_during_a_run_gets_its_command(site):
    site.admin("DELETE", "/access/roles/TenantryNetwork")
    said = site.kind.remedies(site.tenant("acme"), "error creating VM: HTTP 403")
    assert "pveum role add TenantryNetwork" in said[-1]
