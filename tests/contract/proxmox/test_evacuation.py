"""`draining` and `lost` empty a host, with no edit to a tenant's file."""

import pytest

from tenantry.automation.engine.resumption import repairs_before_up
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.fleet.findings import RefusalError
from tenantry.sites.plans import PlanContext
from tenantry.sites.proxmox.api.client import ProxmoxError
from tenantry.sites.proxmox.state import RESOURCE_TYPES
from tenantry.sites.state import StoredResource
from tests.support.proxmox_site import failures_by_code
from tests.support.proxmox_tenant import CA, ignore_progress

WORKER = "acme-general-1"


@pytest.fixture
def site(live):
    """Has acme's control-plane node on pve1, and its worker on pve2."""
    live.read_without_http()
    assert {name: vm["node"] for name, vm in live.vms("acme").items()} == {
        "acme-cp-1": "pve1",
        WORKER: "pve2",
    }
    live.kind.machines(live.tenant("acme")).mark_bootstrapped()
    return live


def allow_migration(site):
    site.as_root("pveum role modify TenantryPools --privs VM.Migrate --append 1")


def attach_volume(site):
    volume = site.add_volume("tenantry-acme", "pve2", "pvc-data")
    site.admin("POST", f"{site.vms('acme')[WORKER]['path']}/config", scsi1=volume)


def effects(plan):
    return [each.text for each in plan.effects]


def warnings(plan, code):
    return [each.message for each in plan.warnings if each.code == code]


def places(plan):
    return {vm.machine.name: (vm.vmid, vm.host) for vm in plan.vms}


def leaving(plan):
    return {each.machine.name: (each.is_reachable, each.holds_volumes) for each in plan.cluster.leaving}


def apply(site):
    declared = site.declare("acme")
    declared.create(site.client())
    site.gather_statistics()
    return declared.plan


def test_a_vm_migrates_if_the_provisioner_may_and_a_killed_run_keeps_its_target(site):
    allow_migration(site)
    site.configure(draining=["pve2"])
    plan = site.plan("acme")
    (vm,) = (each for each in plan.vms if each.migrates)
    assert effects(plan) == [f"{WORKER} (VM 101010) migrates from pve2 to {vm.host}"]
    assert (plan.new_machines, leaving(plan), vm.image.host) == ({}, {}, vm.host)
    site.declare("acme").pool().create(ignore_progress)
    assert site.plan("acme").placement == plan.placement == {WORKER: vm.host}
    migrate = f"{site.vms('acme')[WORKER]['path']}/migrate"
    site.admin("POST", migrate, target=vm.host, online=1, **{"with-local-disks": 1})
    after = site.plan("acme")
    assert (after.effects, after.placement, after.site_settings) == ((), {}, plan.site_settings)


def test_the_read_only_token_previews_the_migration_that_the_provisioner_would_make(site):
    allow_migration(site)
    site.configure(draining=["pve2"], token={"env": "PREVIEW_TOKEN"})
    assert "migrates from pve2" in effects(site.plan("acme", to_write=False))[0]


def test_a_migration_counts_against_its_target_for_other_tenants(site):
    allow_migration(site)
    site.configure(draining=["pve2"])
    acme, globex = site.plan("acme"), site.tenant("globex")
    snapshot, target = site.kind.observe(globex, to_write=True), acme.placement[WORKER]
    alone, after = (site.kind.plan(globex, snapshot, PlanContext(plans)) for plans in ((), (acme,)))
    (before,), (now,) = (
        [each.used for each in plan.capacity if each.name == target] for plan in (alone, after)
    )
    assert now[0] - before[0] == acme.vms[1].size.memory


@pytest.mark.parametrize(
    ("hinder", "reason"),
    [
        (lambda site: None, "the provisioner lacks VM.Migrate"),
        (lambda site: [allow_migration(site), attach_volume(site)], "it has a host-local volume"),
        (
            lambda site: site.datacenter.vms[101010].config.update(cpu="host"),
            "its CPU type host is unsafe to migrate",
        ),
    ],
    ids=["privilege", "volume", "CPU"],
)
def test_a_node_that_cannot_migrate_is_replaced_for_good(site, hinder, reason):
    hinder(site)
    site.configure(draining=["pve2"])
    plan = apply(site)
    assert (
        f"{WORKER} (VM 101010) is replaced by a node with a new name: pve2 is draining, and {reason}"
        in effects(plan)[0]
    )
    assert places(plan)["acme-general-2"] in [(101011, "pve1"), (101011, "pve3")]
    assert leaving(plan) == {WORKER: (True, False)}
    site.configure(draining=[])
    assert (places(site.plan("acme")), site.plan("acme").effects) == (places(plan), ())


def test_proxmox_itself_refuses_to_migrate_a_host_local_volume(site):
    allow_migration(site)
    attach_volume(site)
    api, options = site.client(), {"target": "pve3", "online": 1, "with-local-disks": 1}
    with pytest.raises(ProxmoxError, match="migration aborted"):
        api.wait_for_task(api.post("/nodes/pve2/qemu/101010/migrate", **options), "migrate")


@pytest.mark.parametrize("edit", ["draining", "retired", "scaled down"])
def test_the_preview_names_each_volume_that_is_left_behind(site, edit):
    attach_volume(site)
    if edit == "draining":
        site.configure(draining=["pve2"])
    else:
        site.configure(hosts=["pve1", "pve3"])
        site.write_tenant(
            "acme", id=1, pools={"general": {"count": int(edit == "retired")}}, retired=[WORKER]
        )
    plan = apply(site)
    assert "volume pvc-data cannot follow: its pod waits for a node on pve2" in effects(plan)
    site.kind.machines(site.tenant("acme")).delete("101010", ignore_progress)
    (stranded,) = (each for each in site.diagnose("acme").findings if each.code == "volumes-stranded")
    assert stranded.message.endswith(
        "pve2 holds volumes of this tenant, but no node that could use them: pvc-data"
    )


def test_a_lost_hosts_node_gets_a_new_name_and_slot_and_never_comes_back(site):
    site.configure(lost=["pve2"])
    with site.fault(host="pve2"):
        plan = apply(site)
        assert places(plan)["acme-general-2"][0] == 101011
        assert leaving(plan) == {WORKER: (False, False)}
        assert effects(plan)[1] == "any volume on pve2 cannot follow: its pod waits until that host is back"
        site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
        assert places(apply(site))["acme-general-3"][0] == 101012
    site.configure(lost=[])
    back = site.plan("acme")
    assert WORKER not in places(back)
    assert leaving(back) == {WORKER: (True, False)}
    assert [each.name for each in site.kind.leftovers(back.tenant, back)] == [WORKER, "talos-on-pve2"]


def test_a_run_becomes_due_when_a_lost_host_goes_offline_and_when_it_returns(site):
    def due_work():
        return site.kind.inventory(site.settings).due_work(site.tenant("acme"))

    site.configure(lost=["pve2"])
    assert due_work() == ""
    with site.fault(host="pve2"):
        assert due_work() == "VM 101010 must leave pve2"
        apply(site)
        assert due_work() == ""
    assert due_work() == "VM 101010 is left over on pve2"


def test_nothing_is_replaced_while_the_cluster_reports_the_host_online(site):
    before = places(site.plan("acme"))
    site.configure(lost=["pve2"])
    with site.fault(request="GET /nodes/pve2/", status=595):
        silent = site.plan("acme")
    for plan in (site.plan("acme"), silent):
        assert (places(plan), plan.effects) == (before, ())
        assert "the cluster reports it online" in warnings(plan, "host-not-lost")[0]


def test_nothing_is_replaced_by_a_cluster_without_a_quorum(site):
    site.configure(lost=["pve2"])
    with site.fault(host="pve2"), site.fault(host="pve3"), pytest.raises(RefusalError, match="quorum"):
        site.plan("acme")


def test_a_control_plane_that_loses_its_quorum_is_replaced_only_by_a_restore(site):
    site.configure(lost=["pve1"])
    with site.fault(host="pve1"):
        with pytest.raises(RefusalError, match=r"no quorum without acme-cp-1.*tenantry restore acme"):
            site.plan("acme")
        with pytest.raises(RefusalError, match="pve1 may only be cut off"):
            plan_a_restore(site)
        site.configure(poweredOff=["pve1"])
        plan = plan_a_restore(site)
    assert plan.new_machines.keys() == {"acme-cp-2"}
    assert "VM 101003 on pve1 would boot as a second cluster" in warnings(plan, "vm-left-over")[0]


def plan_a_restore(site):
    acme = site.tenant("acme")
    return site.kind.plan(acme, site.kind.observe(acme, to_write=True), PlanContext(purpose="restore"))


def test_the_quorum_is_left_to_etcd_while_a_retired_member_may_still_be_all_of_it(site):
    site.configure(draining=["pve1"], hosts=["pve2", "pve3"])
    host = apply(site).new_machines["acme-cp-2"]
    site.configure(lost=[host])
    with site.fault(host=host):
        assert "acme-cp-3" in site.plan("acme").new_machines


def test_a_node_is_not_given_up_while_its_host_is_only_silent(site):
    site.write_tenant("acme", id=1)
    with (
        site.fault(request="GET /nodes/pve2/", status=595),
        pytest.raises(RefusalError, match="its host pve2 is in the cluster and does not answer"),
    ):
        site.plan("acme")


def test_a_shared_volume_moves_only_once_the_host_is_confirmed_off(site):
    site.configure(volumes={"type": "dir", "path": "/srv/tenants/{tenant}", "shared": True}, lost=["pve2"])
    with site.fault(host="pve2"):
        held = site.plan("acme")
        with pytest.raises(RefusalError, match="pve2 may only be cut off"):
            plan_a_restore(site)
        site.configure(poweredOff=["pve2"])
        assert leaving(site.plan("acme")) == {WORKER: (False, False)}
    assert leaving(held) == {WORKER: (False, True)}
    assert "do not move until pve2 is in the site's `poweredOff`" in warnings(held, "vm-left-over")[0]


def test_a_vm_that_its_host_died_in_making_is_replaced_too(site):
    site.datacenter.access.pools["tenantry/acme"].members.remove("/vms/101010")
    site.configure(lost=["pve2"])
    with site.fault(host="pve2"):
        assert site.plan("acme").new_machines.keys() == {"acme-general-2"}


def test_a_name_that_is_no_host_is_warned_of(site):
    site.configure(draining=["pve22"])
    (warned,) = warnings(site.plan("acme"), "host-unknown")
    assert warned == "`draining` names pve22, which is no host of the cluster; did you mean 'pve2'?"
    assert "host-unknown" in failures_by_code(site.diagnose("acme").findings)


def stored(label, name, host, identifier=""):
    (token,) = (token for token, each in RESOURCE_TYPES.items() if each.label == label)
    return StoredResource(
        f"urn::tenantry::{label}::{name}", token, True, identifier, outputs={"nodeName": host}
    )


STATE = [
    stored("VM", "acme-cp-1", "pve3", "101003"),
    stored("VM", WORKER, "pve2", "101010"),
    stored("Firewall", WORKER, ""),
    stored("Image", "talos-on-pve1", "pve1"),
    stored("Image", "talos-on-pve2", "pve2"),
]


@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.parametrize("is_destroy", [False, True])
def test_the_state_forgets_only_what_is_on_a_lost_host_and_rereads_what_has_moved(site, is_lost, is_destroy):
    site.configure(lost=["pve2"] if is_lost else [])
    with site.fault(host="pve2"):
        repairs = site.kind.state_repairs(
            site.tenant("acme"), None if is_destroy else site.plan("acme"), STATE
        )
    assert repairs.refresh == [STATE[0].urn]
    assert repairs.forget == ([STATE[index].urn for index in (1, 2, 4)] if is_lost else [])


def test_a_destroy_forgets_a_vm_that_is_another_tenants(site):
    theirs = stored("VM", "acme-cp-1", site.vms("globex")["globex-cp-1"]["node"], "102003")
    assert site.kind.state_repairs(site.tenant("acme"), None, [theirs]).forget == [theirs.urn]


@pytest.mark.parametrize(("made_on", "ca", "repairs"), [("dc1", CA, 1), ("dc2", CA, 0), ("dc1", "0" * 32, 0)])
def test_a_state_of_another_site_or_cluster_is_not_repaired(site, made_on, ca, repairs):
    outputs = {"site": made_on, "fingerprint": ca}
    secrets = StoredResource(
        "urn::tenantry::Secrets::secrets", "tenantry:talos:Secrets", True, outputs=outputs
    )
    assert len(repairs_before_up(StoredStack([secrets, *STATE]), site.plan("acme")).refresh) == repairs


def test_a_vm_that_ha_manages_is_replaced_since_only_an_admin_can_have_ha_move_it(site):
    allow_migration(site)
    site.admin("POST", "/cluster/ha/resources", sid="vm:101010")
    site.configure(draining=["pve2"])
    (effect,) = effects(site.plan("acme"))
    assert "is replaced" in effect
    assert "HA manages it" in effect
