"""Of two fleets that ask for one id at once, just one gets it. The other can be renumbered or destroyed."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest

from tenantry.fleet.findings import RefusalError
from tenantry.sites.proxmox.api import claims
from tenantry.sites.proxmox.plan import ledger
from tests.support.clock import SimulatedClock
from tests.support.proxmox_tenant import ignore_progress


@pytest.fixture
def site(live):
    live.read_without_http()
    return live


def from_its_own_fleet(site, name, **fields):
    """Plans a tenant whose file no other tenant's run gets to see."""
    site.write_tenant(name, **{"id": 7, "csi": False, **fields})
    declared = site.declare(name)
    (site.fleet / "tenants" / f"{name}.yaml").unlink()
    return declared


def newcomers(site):
    return {pool.partition("/")[2] for pool in site.datacenter.access.pools} - {"", "acme", "globex"}


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(claims, "rivals_of", partial(claims.rivals_of, clock=SimulatedClock()))


@pytest.mark.parametrize(("winner", "loser"), [("north", "south"), ("south", "north")])
def test_the_first_to_write_keeps_the_id_although_both_planned_with_it_free(site, no_waiting, winner, loser):
    first, second = from_its_own_fleet(site, winner), from_its_own_fleet(site, loser)
    first.pool().create(ignore_progress)
    with pytest.raises(RefusalError, match=f"tenant {winner} is live, and has the VMIDs"):
        second.create(site.client())
    assert newcomers(site) == {winner}
    assert not [vmid for vmid in site.datacenter.vms if vmid // 1000 == 107]
    from_its_own_fleet(site, loser, id=8).pool().create(ignore_progress)


def test_one_of_two_that_both_write_before_either_looks_keeps_the_id(site, monkeypatch):
    pools = [from_its_own_fleet(site, name).pool() for name in ("north", "south")]
    both_have_written, look = Barrier(2, timeout=60), claims.rivals_of

    def look_together(*arguments, **options):
        both_have_written.wait()
        return look(*arguments, **options)

    monkeypatch.setattr(claims, "rivals_of", look_together)
    with ThreadPoolExecutor() as threads:
        north, south = [threads.submit(each.create, ignore_progress) for each in pools]
    assert (north.exception(), type(south.exception())) == (None, RefusalError)
    assert newcomers(site) == {"north"}


def test_a_renumbered_tenant_that_loses_its_new_id_keeps_its_old_ledger(site, no_waiting):
    before = from_its_own_fleet(site, "south", id=6).pool().create(ignore_progress)
    renumbered = from_its_own_fleet(site, "south")
    from_its_own_fleet(site, "north").pool().create(ignore_progress)
    with pytest.raises(RefusalError, match="tenant north is live"):
        renumbered.pool().update(before, ignore_progress)
    assert before.read().ledger == before.ledger


def leave_a_loser(site, serial):
    """Leaves a ledger that records the winner's VM, as a loser that is killed before it looks does."""
    loser = from_its_own_fleet(site, "south").pool(serial)
    from_its_own_fleet(site, "north").create(site.client())
    comment = ledger.decode(loser.ledger, "south").with_fields(serial=serial).encode(never_bootstrapped=True)
    site.admin("POST", "/pools", poolid="tenantry/south", comment=comment)
    return loser


def test_a_loser_that_was_killed_is_refused_until_it_is_renumbered(site):
    leave_a_loser(site, serial=1)
    with pytest.raises(RefusalError, match="VM 107003 is tenant north's"):
        from_its_own_fleet(site, "south")
    assert [vm.vmid for vm in from_its_own_fleet(site, "south", id=8).plan.vms] == [108003]
    assert from_its_own_fleet(site, "north").plan.new_machines == {}


def test_a_loser_from_before_the_claim_can_be_destroyed_and_the_winner_is_spared(site):
    loser = leave_a_loser(site, serial=0)
    with pytest.raises(RefusalError, match="destroy the tenant first"):
        from_its_own_fleet(site, "south", id=8)
    assert site.kind.record(site.tenant("south"), to_write=True).ownership_problems == []
    loser.delete(ignore_progress)
    assert newcomers(site) == {"north"}
    assert site.datacenter.vms[107003].running
