"""What is refused from the plan alone, because of where the control plane is."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import UNALLOCATED, LeavingMachine
from tenantry.fleet.plan.hosted.refusals import refuse_other_address, refuse_switch_on_site
from tests.support import fleets


@pytest.fixture
def machines(tmp_path):
    return fleets.plan(fleets.tenant(tmp_path / "machines")).cluster


@pytest.fixture
def hosted(tmp_path, machines):
    acme = fleets.hosted_tenant(tmp_path / "hosted", hosting={"addresses": {"acme": "127.0.0.7"}})
    return replace(machines, tenant=acme, machines=(), api_address=UNALLOCATED)


def test_a_switch_is_refused_by_the_sites_record_or_by_its_machines(machines, hosted):
    leaving = tuple(map(LeavingMachine, machines.machines))
    for plan, former in [
        (replace(machines, recorded_as_hosted=True), "true"),
        (replace(hosted, recorded_as_hosted=False), "false"),
        (replace(hosted, leaving=leaving), "false"),
    ]:
        with pytest.raises(TenantryError, match=f"back to {former}.* `tenantry restore acme`"):
            refuse_switch_on_site(plan)
    for plan in (
        machines,
        hosted,
        replace(hosted, recorded_as_hosted=True),
        replace(machines, leaving=leaving),
    ):
        refuse_switch_on_site(plan)


def test_only_the_address_that_a_tenant_has_may_be_asked_for(hosted):
    refuse_other_address(hosted)
    refuse_other_address(replace(hosted, api_address=IPv4Address("127.0.0.7")))

    with pytest.raises(TenantryError, match=r"has the address 127.0.0.8 for life.*addresses.acme"):
        refuse_other_address(replace(hosted, api_address=IPv4Address("127.0.0.8")))
