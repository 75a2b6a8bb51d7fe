"""Proxmox keeps every pool, user and ACL in one file of 1 MiB. Growth stops well before it is full."""

import re

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.sandbox.sites.proxmox.model import user_cfg
from tenantry.sandbox.sites.proxmox.model.access import Pool
from tenantry.sites.plans import PlanContext
from tests.support.proxmox_site import failures_by_code

KIB = 1024


@pytest.fixture
def site(live):
    live.read_without_http()
    return live


def fill(site, size):
    """Stands in for many tenants with one pool that has a long comment."""
    site.datacenter.access.pools["tenantry/others"] = Pool("x" * size)


def use(site):
    (found,) = (each for each in site.diagnose("acme").findings if each.code == "user-cfg")
    return found


def test_at_the_cap_nobody_can_add_a_user(site):
    fill(site, 0)
    fill(site, user_cfg.LIMIT - user_cfg.size(site.datacenter.access))
    with pytest.raises(Exception, match="File too large"):
        site.as_root("pveum user add anyone@pve")
    site.as_root("pveum user token remove tenantry-globex-ccm@pve g0\npveum user add a@pve")


@pytest.mark.parametrize("fields", [{"ccm": False}, {"csi": False}, {"pools": {"general": {"count": 4}}}])
def test_what_a_tenant_takes_is_counted_to_the_byte(site, fields):
    before = user_cfg.size(site.datacenter.access)
    planned = site.create_tenant("initech", id=3, **fields).plan.user_cfg_bytes
    taken = user_cfg.size(site.datacenter.access) - before
    assert site.kind.observe(site.tenant("initech"), to_write=False).user_cfg_bytes["initech"] == taken
    # The plan has no CA yet, and so its ledger's checksum may have fewer or more digits.
    assert planned == pytest.approx(taken, abs=9)


def test_doctor_shows_the_use_and_warns_before_growth_is_refused(site):
    assert use(site).severity == "ok"
    assert re.search(r"take 2 KiB of the 1024 KiB", use(site).message)
    fill(site, 700 * KIB)
    assert use(site).severity == "warning"
    assert "take 702 KiB" in use(site).message
    assert failures_by_code(site.diagnose("acme").findings) == {}


@pytest.mark.parametrize(
    ("name", "fields"),
    [("initech", {"id": 3}), ("acme", {"id": 1, "pools": {"general": {"count": 2}}}), ("globex", {"id": 2})],
    ids=["a new tenant", "another node", "a CSI driver"],
)
def test_growth_is_refused_well_before_the_cap(site, name, fields):
    site.write_tenant(name, **fields)
    fill(site, 760 * KIB)
    site.plan(name)
    fill(site, 768 * KIB)
    with site.no_writes(), pytest.raises(TenantryError, match=r"user\.cfg"):
        site.plan(name)
    assert "user-cfg-full" in failures_by_code(site.diagnose(name).findings)


@pytest.mark.parametrize(
    "fields",
    [{}, {"pools": {}}, {"retired": ["acme-general-1"]}, {"rotation": "2027"}, {"talos": "1.12.10"}],
    ids=["nothing", "a shrink", "a replacement", "a rotation", "an upgrade"],
)
def test_all_else_goes_on_beyond_that_limit(site, fields):
    fill(site, 900 * KIB)
    site.create_tenant("acme", id=1, **{"pools": {"general": {"count": 1}}} | fields)


def test_a_restore_is_not_refused(site):
    fill(site, 900 * KIB)
    site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
    acme = site.tenant("acme")
    site.kind.plan(acme, site.kind.observe(acme, to_write=True), PlanContext(purpose="restore"))


def test_tenants_that_are_planned_together_share_what_is_left(site):
    for number in (3, 4):
        site.write_tenant(f"new{number}", id=number)
    first, second = site.plan("new3"), site.tenant("new4")
    used = sum(site.kind.observe(second, to_write=True).user_cfg_bytes.values())
    fill(site, 768 * KIB - used - first.user_cfg_bytes * 3 // 2)
    snapshot = site.kind.observe(second, to_write=True)
    site.kind.plan(second, snapshot, PlanContext())
    with pytest.raises(TenantryError, match=r"user\.cfg"):
        site.kind.plan(second, snapshot, PlanContext([first]))
