"""What a killed run or a destroyed tenant leaves is awaited, deleted or kept. A neighbour's is spared."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tenantry.automation.engine import etcd_members, leftovers
from tenantry.automation.engine.events import Recorder
from tenantry.clients import waiting
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.plan import access
from tests.support.proxmox_tenant import ignore_progress


@pytest.fixture
def site(live):
    live.read_without_http()
    return live


def users(site):
    return {name for name in site.datacenter.access.users if name.startswith("tenantry-acme")}


def images(site, tenant):
    return [volume for volume in site.volumes("local") if f"tenantry-{tenant}-" in volume]


def clean_up(site, plan):
    acme, said = site.tenant("acme"), []
    for each in site.kind.leftovers(acme, plan):
        site.kind.delete_leftover(acme, each, said.append)
    return said


def destroy_acme(site):
    """Deletes the storage's definition, the pool and its VMs, and returns the site's last record of them."""
    last = site.kind.record(site.tenant("acme"), to_write=True)
    site.created["acme"].pool().delete(ignore_progress)
    site.admin("DELETE", "/storage/tenantry-acme")
    return last


def test_nothing_that_the_plan_has_is_deleted_even_if_the_state_lacks_it(site):
    with site.no_writes():
        assert clean_up(site, site.created["acme"].plan) == []


def test_without_a_plan_nothing_is_deleted_while_the_tenant_lives(site):
    with site.no_writes():
        assert clean_up(site, None) == []


def shrink(site):
    """Takes acme's worker out of its file and retires it in the ledger, as a run does first."""
    site.write_tenant("acme", id=1)
    shrunk = site.declare("acme")
    shrunk.pool().create(ignore_progress)
    return shrunk.plan


def test_a_vm_is_deleted_only_once_the_ledger_on_the_site_calls_it_retired(site):
    site.write_tenant("acme", id=1)
    assert "deleting VM 101010" not in clean_up(site, site.plan("acme"))
    assert clean_up(site, shrink(site)) == ["deleting VM 101010"]
    assert site.vms("acme").keys() == {"acme-cp-1"}


def test_nothing_on_a_host_that_is_down_is_a_leftover(site):
    with site.fault(host=site.vms("acme")["acme-general-1"]["node"]):
        assert site.kind.leftovers(site.tenant("acme"), shrink(site)) == []


@pytest.fixture
def cluster(monkeypatch):
    """Stands in for the tenant's cluster, which has its control-plane node and whatever a test adds."""
    cluster = SimpleNamespace(nodes={"acme-cp-1": None}, members=[], is_up=True)
    healthy = SimpleNamespace(
        members=lambda: [SimpleNamespace(name="", addresses={each}) for each in cluster.members]
    )
    monkeypatch.setattr(etcd_members, "split_by_health", lambda _: ([healthy] if cluster.is_up else [], {}))
    monkeypatch.setattr(
        leftovers, "Kubernetes", lambda _: nullcontext(SimpleNamespace(nodes=lambda: cluster.nodes))
    )
    return cluster


def recorder_with(plan):
    recorder = Recorder(SimpleNamespace(note=ignore_progress))
    recorder.plan = plan
    return recorder


def stored():
    return SimpleNamespace(is_hosted=False, admin_credential=lambda _: "a kubeconfig")


def test_a_run_deletes_the_leftovers_that_its_preview_names_and_no_others(site, cluster):
    preview, run = (recorder_with(shrink(site)) for _ in range(2))
    leftovers.add_to_preview(preview)
    named = leftovers.named_for(run)
    site.created["acme"].download(site.client(), replace(run.plan.vms[0].image, host="pve3"))
    leftovers.delete_after_up(named, run, stored)
    assert list(map(str, preview.changes)) == ["VM acme-general-1", "Image talos-on-pve2"]
    assert run.changes == preview.changes
    assert [each.name for each in leftovers.named_for(run)] == ["talos-on-pve3"]


def test_a_listing_that_fails_names_nothing_and_stops_no_run(site):
    run = recorder_with(shrink(site))
    with site.fault(request="GET .*/content", status=400):
        assert leftovers.named_for(run) == []
    assert "could not be listed" in run.warnings[0]


@pytest.mark.parametrize("doubt", ["a Node", "a member", "no answer"])
def test_no_vm_is_deleted_while_the_cluster_may_still_have_it(site, cluster, doubt):
    run = recorder_with(shrink(site))
    cluster.nodes |= {"acme-general-1": None} if doubt == "a Node" else {}
    cluster.members += [site.address(1, 10)] if doubt == "a member" else []
    cluster.is_up = doubt != "no answer"
    with site.no_writes(), pytest.raises(TenantryError, match="No VM was deleted"):
        leftovers.delete_after_up(leftovers.named_for(run), run, stored)


def test_a_user_that_is_no_longer_wanted_is_deleted_unless_it_is_unmarked(site):
    csi = "tenantry-acme-csi@pve"
    site.write_tenant("acme", id=1, csi=False, pools={"general": {"count": 1}})
    plan = site.plan("acme")
    site.admin("PUT", f"/access/users/{csi}", comment="theirs")
    assert clean_up(site, plan) == []
    site.admin("PUT", f"/access/users/{csi}", comment=access.mark("acme"))
    clean_up(site, plan)
    assert users(site) == {"tenantry-acme-ccm@pve"}


def test_after_a_destroy_its_images_and_users_go_and_the_neighbours_stay(site):
    destroy_acme(site)
    neighbours = images(site, "globex")
    clean_up(site, None)
    assert (images(site, "acme"), users(site)) == ([], set())
    assert images(site, "globex") == neighbours != []
    assert "tenantry-globex-ccm@pve" in site.datacenter.access.users


def test_a_record_is_deleted_only_if_its_pool_is_empty(site):
    with pytest.raises(TenantryError, match="is not empty"):
        site.kind.delete_record(site.tenant("acme"))
    site.write_tenant("stub", id=3)
    site.declare("stub").pool().create(ignore_progress)
    for _ in range(2):
        site.kind.delete_record(site.tenant("stub"))
    assert site.kind.record(site.tenant("stub"), to_write=True) is None


def test_only_the_tenants_own_tasks_on_hosts_that_are_up_are_awaited(site, monkeypatch):
    with site.fault(task="qmcreate", effect="delay", delay=3600):
        site.client().post("/nodes/pve3/qemu", vmid=101011, pool="tenantry/acme")
    # A wait that is cancelled says at once what it was waiting for.
    monkeypatch.setattr(waiting.cancelled, "wait", lambda _seconds: True)
    with pytest.raises(TenantryError, match="task qmcreate of 101011 on pve3"):
        site.kind.wait_for_tasks(site.tenant("acme"), ignore_progress)
    site.kind.wait_for_tasks(site.tenant("globex"), ignore_progress)
    with site.fault(host="pve3"):
        site.kind.wait_for_tasks(site.tenant("acme"), ignore_progress)


def test_volumes_are_kept_until_their_deletion_is_asked_for(site):
    site.add_volume("tenantry-acme", "pve2", "pvc-data")
    acme, last = site.tenant("acme"), destroy_acme(site)
    for delete in (False, True):
        (listed,) = site.kind.kept_volumes(acme, last, delete=delete)
        assert listed.startswith("9999/vm-9999-pvc-data.raw (1Gi) on pve2")
    assert site.kind.kept_volumes(acme, None, delete=False) == []
    assert "tenantry-acme" not in site.datacenter.stores.defined


def test_a_live_tenants_volumes_are_never_deleted(site):
    site.add_volume("tenantry-acme", "pve2", "pvc-data")
    with site.no_writes(), pytest.raises(TenantryError, match="Tenant acme still exists"):
        site.kind.kept_volumes(site.tenant("acme"), None, delete=True)


def test_volumes_behind_anothers_storage_are_never_deleted(site):
    last = destroy_acme(site)
    site.admin("POST", "/storage", storage="heir", type="dir", path="/srv/tenants/acme", content="images")
    with site.no_writes(), pytest.raises(TenantryError, match="is now behind storage heir"):
        site.kind.kept_volumes(site.tenant("acme"), last, delete=True)


def test_nothing_is_deleted_from_a_store_that_holds_more_than_csi_volumes(site):
    site.add_volume("tenantry-acme", "pve1", "pvc-data")
    site.add_volume("tenantry-acme", "pve2", "disk-0", owner=900)
    acme, last = site.tenant("acme"), destroy_acme(site)
    with pytest.raises(TenantryError, match="holds more than CSI volumes"):
        site.kind.kept_volumes(acme, last, delete=True)
    assert len(site.kind.kept_volumes(acme, last, delete=False)) == 2


def test_a_host_that_is_down_is_not_taken_to_hold_no_volumes(site):
    last = destroy_acme(site)
    with site.fault(host="pve3"), pytest.raises(TenantryError, match="pve3 may hold more volumes of acme"):
        site.kind.kept_volumes(site.tenant("acme"), last, delete=True)
