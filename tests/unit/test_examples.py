from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tests.support.site import REPOSITORY


def test_the_production_fleet_has_no_fault_and_no_warning():
    fleet = load_fleet(REPOSITORY / "examples/production/stacks")
    assert (sorted(fleet.tenants), fleet.findings) == (["payments-dev", "payments-prod"], {})
    assert find_warnings(fleet) == []
