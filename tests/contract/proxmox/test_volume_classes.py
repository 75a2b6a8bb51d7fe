"""A further volume class has all the safeguards of a tenant's first storage."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.sites.proxmox.resources import Storage
from tests.support.proxmox_site import failures_by_code
from tests.support.proxmox_tenant import ignore_progress
from tests.support.site import commands_in

FAST = "tenantry-acme.fast"
CLASSES = {"fast": {"type": "zfspool", "pool": "nvme/{tenant}"}}


def storage_of(site):
    """Returns the resource of acme's class, as the next run would declare it."""
    made = site.declare("acme")
    inputs = {"definition": made.plan.ledger.storages[FAST], "owns_volumes": FAST in made.plan.owned_storages}
    return Storage(**made.storage(**inputs).model_dump() | {"volume_class": "fast"})


@pytest.fixture
def offered(live):
    """Is the site once fleet.yaml has the class, and the admin has run what `site-setup acme` prints."""
    live.read_without_http()
    live.configure(volumeClasses=CLASSES)
    with pytest.raises(RefusalError, match="ZFS dataset nvme/acme does not exist"):
        live.plan("acme")
    live.as_root(commands_in(live.tenantry("site-setup", "acme").stdout))
    return live


@pytest.fixture
def site(offered):
    """Is the site once acme has been given the class."""
    storage_of(offered).create(ignore_progress)
    offered.declare("acme").create(offered.client())
    offered.kind.machines(offered.tenant("acme")).mark_bootstrapped()
    return offered


def test_only_the_tenants_driver_reaches_it_and_the_audit_knows_that(site):
    report = site.audit("acme")
    assert failures_by_code(report.findings) == {}
    assert [each.holder for each in report.reach if f"/storage/{FAST}" in each.paths] == [
        "tenantry-acme-csi@pve!g0"
    ]
    assert FAST in site.plan("acme").owned_storages


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (
            f"pveum acl modify /storage/{FAST} --roles PVEAuditor --users tenantry-globex-ccm@pve",
            "acl-by-hand",
        ),
        ("pvesh create /storage --storage twin --type zfspool --pool nvme/acme", "backing-shared"),
        (
            f"pveum pool add p\npveum pool modify p --storage {FAST}\n"
            "pveum acl modify /pool/p --roles PVEAuditor --users admin@pve",
            "backing-shared",
        ),
        (
            f"pvesh delete /storage/{FAST}\npvesh create /storage --storage {FAST} --type dir --path /srv/b",
            "backing-shared",
        ),
    ],
)
def test_the_audit_finds_another_way_to_its_volumes(site, change, code):
    site.as_root(change)
    assert code in failures_by_code(site.audit("acme").findings)


def test_a_class_that_is_yet_to_be_applied_is_no_drift(offered):
    tenant = offered.tenant("acme")
    assert list(offered.kind.inventory(tenant.site).drift(tenant)) == []


def test_a_class_whose_storage_is_gone_is_drift(site):
    site.admin("DELETE", f"/storage/{FAST}")
    tenant = site.tenant("acme")
    assert f"storage {FAST} is gone" in site.kind.inventory(tenant.site).drift(tenant)


def test_a_live_tenant_is_not_given_a_predecessors_volumes_nor_told_to_destroy_itself(offered):
    offered.admin("POST", "/storage", storage="old", type="zfspool", pool="nvme/acme")
    offered.add_volume("old", "pve2", "pvc-old")
    offered.admin("DELETE", "/storage/old")
    with pytest.raises(TenantryError, match=r"holds a predecessor's volumes.* Have the admin delete them"):
        storage_of(offered).create(ignore_progress)
    assert FAST not in offered.datacenter.stores.defined


def test_it_is_taken_away_only_when_it_is_seen_to_be_empty(site):
    volume = site.add_volume(FAST, "pve3", "pvc-data")
    site.configure(volumeClasses={})
    with pytest.raises(
        RefusalError, match="class fast cannot be taken away, since it holds vm-9999-pvc-data"
    ):
        site.plan("acme")
    with site.fault(host="pve3"), pytest.raises(RefusalError, match="may hold its volumes is offline"):
        site.plan("acme")
    site.datacenter.stores.datasets["pve3"].remove("nvme/acme")
    with pytest.raises(RefusalError, match="is not active there"):
        site.plan("acme")
    site.datacenter.stores.datasets["pve3"].add("nvme/acme")
    site.admin("DELETE", f"/nodes/pve3/storage/{FAST}/content/{volume}")
    assert site.plan("acme").ledger.storages.keys() == {"tenantry-acme"}


def test_a_volume_that_is_made_during_the_removal_keeps_its_storage(site):
    storage = storage_of(site)
    site.configure(volumeClasses={})
    plan = site.plan("acme")
    site.add_volume(FAST, "pve1", "pvc-late")
    with site.no_writes(), pytest.raises(TenantryError, match="while it was being taken away"):
        storage.delete(ignore_progress)
    assert site.kind.leftovers(site.tenant("acme"), plan) == []


def test_a_class_that_the_state_has_forgotten_is_a_leftover(site):
    assert site.kind.leftovers(site.tenant("acme"), site.plan("acme")) == []
    site.configure(volumeClasses={})
    site.as_root("pvesh create /storage --storage tenantry-acme.admins --type dir --path /mnt/admins")
    (leftover,) = site.kind.leftovers(site.tenant("acme"), site.plan("acme"))
    site.kind.delete_leftover(site.tenant("acme"), leftover, ignore_progress)
    assert {"tenantry-acme.admins", FAST} & site.datacenter.stores.defined.keys() == {"tenantry-acme.admins"}
    assert [row for row in site.admin("GET", "/access/acl") if FAST in row["path"]] == []


def test_a_destroy_lists_and_deletes_the_volumes_of_every_class_that_the_ledger_had(site):
    for storage in ("tenantry-acme", FAST):
        site.add_volume(storage, "pve2", "pvc-data")
    site.configure(volumeClasses={})
    acme = site.tenant("acme")
    last = site.kind.record(acme, to_write=True)
    site.created["acme"].pool().delete(ignore_progress)
    for delete in (False, True):
        kept = site.kind.kept_volumes(acme, last, delete=delete)
        assert [each.rpartition(" ")[2] for each in kept] == ["/srv/tenants/acme", "nvme/acme"]
    assert site.kind.kept_volumes(acme, last, delete=False) == []
    assert [name for name in site.datacenter.stores.defined if "acme" in name] == []
