"""The Pool resource writes the tenant's ledger, and touches nothing that may be someone else's."""

import json

import pytest

from tenantry.fleet.errors import InputError, TenantryError
from tenantry.sites.proxmox.plan import ledger
from tenantry.sites.state import OutdatedStateError
from tests.support.proxmox_tenant import ignore_progress

POOL = "tenantry/acme"


@pytest.fixture
def pool(live):
    return live.created["acme"].pool()


def comment(site):
    return site.admin("GET", "/pools", poolid=POOL)[0]["comment"]


def pools(site):
    return [row["poolid"] for row in site.admin("GET", "/pools")]


def vmids(site):
    return sorted(row["vmid"] for row in site.admin("GET", "/cluster/resources", type="vm"))


@pytest.fixture
def new_pool(proxmox, saved_live_site):
    return saved_live_site.tenants["acme"].pool()


def test_a_new_pool_is_marked_never_bootstrapped_on_the_site_alone(proxmox, new_pool):
    assert new_pool.read() is None
    assert new_pool.create(ignore_progress) == new_pool.read() == new_pool
    assert ledger.decode(comment(proxmox), "acme").never_bootstrapped
    assert not ledger.decode(new_pool.ledger, "acme").never_bootstrapped
    with proxmox.no_writes():
        new_pool.create(ignore_progress)


def test_a_lost_reply_leaves_one_pool(proxmox, new_pool):
    with proxmox.fault(request="POST /pools", effect="lose-reply", times=1):
        new_pool.create(ignore_progress)
    assert pools(proxmox) == ["tenantry", POOL]


def test_a_pool_that_is_accepted_but_not_shown_is_named(proxmox, new_pool):
    with (
        proxmox.fault(request="POST /pools", effect="ignore"),
        pytest.raises(TenantryError, match="Proxmox accepted pool tenantry/acme, but does not show it"),
    ):
        new_pool.create(ignore_progress)


def test_a_403_is_not_taken_for_a_pool_that_exists(proxmox, new_pool):
    proxmox.admin("PUT", "/access/roles/TenantryPools", privs="Pool.Audit")
    with pytest.raises(TenantryError, match=r"lacks Pool\.Allocate on /pool/tenantry/acme"):
        new_pool.create(ignore_progress)


@pytest.mark.parametrize("never_bootstrapped", [True, False])
def test_an_update_rewrites_the_ledger_and_keeps_whether_it_was_bootstrapped(live, pool, never_bootstrapped):
    if not never_bootstrapped:
        live.admin("PUT", "/pools", poolid=POOL, comment=pool.ledger)
    rotated = live.created["acme"].pool(token_generation=1)
    rotated.update(pool, ignore_progress)
    assert ledger.decode(comment(live), "acme").token_generation == 1
    assert ledger.decode(comment(live), "acme").never_bootstrapped == never_bootstrapped
    assert pool.read() == rotated


def test_a_ledger_that_a_later_run_has_written_is_not_overwritten(live, pool):
    live.created["acme"].pool(serial=3).update(pool, ignore_progress)
    with live.no_writes(), pytest.raises(OutdatedStateError, match="serial 2, and the site has seen 3"):
        live.created["acme"].pool(serial=2, token_generation=1).update(pool, ignore_progress)


def test_of_two_runs_from_copies_of_one_state_only_the_first_writes_the_ledger(live, pool):
    first, second = (live.created["acme"].pool(serial=2, token_generation=each) for each in (1, 2))
    for _ in range(2):
        first.update(pool, ignore_progress)
    with live.no_writes(), pytest.raises(OutdatedStateError, match="another run has given the site serial 2"):
        second.update(pool, ignore_progress)


def in_format_1(pool):
    fields = ledger.decode(pool.ledger, "acme").model_dump(exclude_defaults=True)
    return pool.with_fields(ledger=json.dumps({"tenantry": 1, **fields}), serial=0)


def test_a_ledger_of_format_1_is_migrated_by_the_first_update(live, pool):
    released = in_format_1(pool)
    live.admin("PUT", "/pools", poolid=POOL, comment=released.ledger)
    released.read().check_change(pool.model_dump())
    pool.update(released, ignore_progress)
    assert ledger.decode(comment(live), "acme") == ledger.decode(released.ledger, "acme").with_fields(
        serial=1
    )
    assert comment(live).startswith('{"tenantry":2,')


def test_an_outdated_state_from_before_the_serial_is_refused_even_after_a_refresh(live, pool):
    live.admin("PUT", "/pools", poolid=POOL, comment=in_format_1(pool).ledger)
    smaller = {"acme-cp-1": ledger.decode(pool.ledger, "acme").nodes["acme-cp-1"]}
    outdated = in_format_1(live.created["acme"].pool(nodes=smaller))
    with live.no_writes(), pytest.raises(OutdatedStateError, match="tenantry recover acme"):
        outdated.read().check_change(pool.model_dump())


def test_a_ledger_that_is_accepted_but_not_shown_is_named(live, pool):
    with (
        live.fault(request="PUT /pools", effect="ignore"),
        pytest.raises(TenantryError, match="accepted the ledger of pool tenantry/acme"),
    ):
        live.created["acme"].pool(token_generation=1).update(pool, ignore_progress)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda acme: acme.pool().ledger[:99], "is damaged: it is cut off"),
        (lambda acme: "Acme's VMs", "is not acme's ledger"),
        (lambda acme: acme.pool(tenant="other", nodes={}).ledger, "is not acme's ledger"),
        (lambda acme: acme.pool(ca="0" * 32).ledger, "belongs to a cluster with another CA"),
        (lambda acme: acme.pool().ledger.replace('"tenantry":2', '"tenantry":5'), "by a newer Tenantry"),
    ],
    ids=["damaged", "edited", "another tenant's", "another CA's", "newer"],
)
def test_a_pool_with_another_comment_is_left_alone(live, pool, edit, words):
    live.admin("PUT", "/pools", poolid=POOL, comment=edit(live.created["acme"]))
    for operation in (pool.read, lambda: pool.create(ignore_progress), lambda: pool.delete(ignore_progress)):
        with live.no_writes(), pytest.raises(TenantryError, match=words):
            operation()


def test_delete_takes_the_recorded_vms_along_and_can_be_repeated(live, pool):
    said = []
    pool.delete(said.append)
    assert said == ["deleting VM 101003", "deleting VM 101010"]
    assert (pools(live), vmids(live)) == (["tenantry", "tenantry/globex"], [102003])
    with live.no_writes():
        pool.delete(ignore_progress)


def test_delete_copes_with_a_vm_that_is_gone_and_with_a_lost_reply(live, pool):
    path = live.vms("acme")["acme-general-1"]["path"]
    live.admin("POST", f"{path}/status/stop")
    live.admin("DELETE", path)
    with live.fault(request="DELETE /pools", effect="lose-reply", times=1):
        pool.delete(ignore_progress)
    assert (pools(live), vmids(live)) == (["tenantry", "tenantry/globex"], [102003])


@pytest.mark.parametrize(
    "script",
    ["pvesh set {path}/config --description mine", "pveum pool modify tenantry/acme --vms 101010 --delete 1"],
    ids=["unmarked", "outside the pool"],
)
def test_delete_keeps_the_ledger_while_a_recorded_vm_may_be_a_strangers(live, pool, script):
    live.as_root(script.format(**live.vms("acme")["acme-general-1"]))
    with pytest.raises(TenantryError, match="VM 101010 still exists"):
        pool.delete(ignore_progress)
    assert live.datacenter.vms[101010].running
    assert POOL in pools(live)


def test_delete_spares_a_vm_that_the_ledger_does_not_record(live, pool):
    mark = live.vms("acme")["acme-cp-1"]["description"]
    live.admin("POST", "/nodes/pve1/qemu", vmid=500, pool=POOL, description=mark)
    with pytest.raises(TenantryError, match="is not empty"):
        pool.delete(ignore_progress)
    assert 500 in vmids(live)


@pytest.mark.parametrize("cause", ["host down", "failed task"])
def test_delete_keeps_the_ledger_when_a_vm_cannot_be_deleted(live, pool, cause):
    host = live.vms("acme")["acme-cp-1"]["node"]
    fault = {"host": host} if cause == "host down" else {"task": "qmdestroy"}
    with (
        live.fault(**fault),
        pytest.raises(TenantryError, match=r"Destroy again when it is back|failed to delete VM"),
    ):
        pool.delete(ignore_progress)
    assert 101003 in vmids(live)
    assert POOL in pools(live)


def test_no_credential_goes_to_a_site_that_the_environment_is_not_set_for(live, pool):
    live.setenv(PROXMOX_VE_ENDPOINT=f"https://{live.address(0, 2)}:8006")
    with pytest.raises(InputError, match=r"tenantry env acme"):
        pool.read()
    assert live.requests() == []
