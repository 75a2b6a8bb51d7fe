"""Nothing is touched that lacks the mark of this tenant and this cluster."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import RefusalError
from tests.support.cloudstack_tenant import CA, Run, quiet

PROJECT, WORKER = "tenantry-acme", "acme-general-1"


def assert_refused(site, resources, words):
    for each in resources:
        for step in (each.read, lambda each=each: each.create(quiet), lambda each=each: each.delete(quiet)):
            with site.no_writes(), pytest.raises(TenantryError, match=words):
                step()


def test_a_strangers_project_of_the_same_name_is_refused(site):
    run = Run(site, "acme")
    site.add_project(PROJECT)
    assert_refused(site, run.resources.values(), "lacks the mark")
    with pytest.raises(RefusalError, match="was not made by Tenantry"):
        site.plan("acme")
    assert site.kind.record(run.tenant, to_write=True) is None


def test_a_strangers_account_of_the_same_name_is_refused(site):
    site.add_account(f"{PROJECT}-ccm")
    run = Run(site, "acme")
    with pytest.raises(TenantryError, match="was not made by Tenantry"):
        run.create()
    run["Project"].delete(quiet)
    assert site.leftovers() == {"accounts": [f"{PROJECT}-ccm"]}


def test_another_fleets_tenant_of_the_same_name_takes_nothing_over(site, acme):
    rival = Run(site, "acme", ca="d" * 32)
    assert rival.plan.cluster.recorded_ca == CA
    assert_refused(site, rival.resources.values(), "another CA")


def test_to_a_key_of_another_domain_nothing_seems_gone(site, acme):
    domain = site.admin("createDomain", name="other")["domain"]["id"]
    person = dict.fromkeys(("username", "firstname", "lastname", "password"), "bob")
    made = site.admin("createAccount", **person, email="bob@example.com", accounttype=2, domainid=domain)
    site.admin("registerUserKeys", id=made["account"]["user"][0]["id"])
    site.act_as("bob")
    assert_refused(site, acme.resources.values(), "not in the domain")
    with pytest.raises(TenantryError, match="not in the domain"):
        acme["Network"].check_change(acme["Network"].model_dump())


def test_a_vm_that_lost_its_mark_is_neither_touched_nor_taken_for_gone(site, acme):
    site.admin("updateVirtualMachine", id=site.vms(PROJECT)[WORKER]["id"], displayname="mine")
    assert_refused(site, [acme["Vm", WORKER]], "lacks the mark")
    record = site.kind.record(acme.tenant, to_write=True)
    assert (record.lost, [each.code for each in record.ownership_problems]) == ([], ["object-unmarked"])
    assert site.kind.inventory(site.settings).tenants["acme"].machines[WORKER].status == "foreign"
    with site.no_writes(), pytest.raises(TenantryError, match=f"still has the VM {WORKER}"):
        acme["Network"].delete(quiet)


@pytest.mark.parametrize(
    ("text", "words"),
    [("tenantry/1 tenant=acme oops", "changed by hand"), ("tenantry/3 tenant=acme", "newer")],
)
def test_a_record_that_cannot_be_read_stops_the_run_and_shows_in_a_sweep(site, acme, text, words):
    network = site.listed(PROJECT, "networks")[0]["id"]
    site.admin("updateNetwork", id=network, displaytext=text)
    with pytest.raises(TenantryError, match=words):
        site.plan("acme")
    assert words in site.kind.inventory(site.settings).damaged["acme"]
    site.admin("updateNetwork", id=network, displaytext=acme["Network"].description)
    assert not site.plan("acme").cluster.never_bootstrapped


@pytest.mark.parametrize(
    "change",
    [
        {"network": "127.250.0.0/24"},
        {"networkOffering": "IsolatedWithEgressAllowed"},
        {"tenants": {"acme": {"project": PROJECT}}},
    ],
)
def test_a_live_tenant_cannot_move(site, acme, edit, change):
    edit(ccm=False)
    site.configure(**change)
    with pytest.raises(RefusalError) as caught:
        site.plan("acme")
    assert [each.code for each in caught.value.findings] == ["cannot-change"]
