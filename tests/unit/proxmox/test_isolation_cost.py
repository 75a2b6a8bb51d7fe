"""A tenant's firewall rules are not compared with each other tenant's network in turn."""

from tenantry.sites import kind_of
from tests.support import fleets
from tests.support.work import lines_run


def test_the_work_for_a_rule_does_not_grow_with_the_grants(tmp_path):
    grants = {f"g{n}": {"network": {"subnet": f"127.100.{n}.0/24"}} for n in range(100)}
    site = {**fleets.ISOLATED["site"], "tenants": grants}

    def work(count):
        rule = {"cidr": [f"203.0.113.{n}/32" for n in range(count)]}
        tenant = fleets.tenant(tmp_path, site, fleets.ISOLATED["top"], firewall={"egress": [rule]})
        return lines_run(lambda: list(kind_of(tenant.site).check_tenant(tenant)))

    assert (work(20) - work(1)) / 19 < 1000
