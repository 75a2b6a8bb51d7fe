"""A hosted tenant's workers, each behind its own port of the network's first address."""

from ipaddress import IPv4Address

import pytest

from tenantry.sites.cloudstack.plan import firewall
from tests.support.cloudstack_tenant import Run, quiet
from tests.support.proxmox_site import failures_by_code

PROJECT = "tenantry-acme"
HOSTED = {"controlPlane": {"hosted": True}, "pools": {"general": {"count": 2}}, "listeners": {}}


@pytest.fixture
def endpoint(site, edit):
    edit(**HOSTED)
    return site.enable_hosting()


@pytest.fixture
def hosted(site, endpoint):
    return Run(site, "acme").create().release()


def rules(site):
    return site.listed(PROJECT, "balancers")


def forwarded(site):
    """Returns the VMs and their port to which each public port leads."""
    return {
        int(rule["publicport"]): (
            [each["name"] for each in site.rows("listLoadBalancerRuleInstances", id=rule["id"])],
            int(rule["privateport"]),
        )
        for rule in rules(site)
    }


def drift(site):
    tenant = site.tenant("acme")
    return site.kind.tenant_inventory(tenant).drift(tenant)


def test_each_worker_has_a_port_that_only_the_admins_reach(site, endpoint):
    admin, stranger = site.address(9, 1), site.address(9, 2)
    site.configure(adminNetworks=[f"{admin}/32"])
    run = Run(site, "acme").create().release()

    cluster = site.plan("acme").cluster
    routes = {each.name: each.route for each in cluster.machines}
    assert forwarded(site) == {route.port: ([name], 50000) for name, route in routes.items()}
    assert len(routes) == len(forwarded(site)) == 2
    for route in routes.values():
        assert site.connects(admin, route.address, route.port)
        assert not site.connects(stranger, route.address, route.port)
    assert (cluster.api_address, cluster.recorded_as_hosted) == (endpoint, True)
    assert (run.drifted(), drift(site)) == ([], [])
    assert site.listed(PROJECT, "networks")[0]["displaytext"].startswith("tenantry/2 ")


def test_a_worker_that_leaves_keeps_its_port_until_its_vm_goes(site, edit, hosted):
    before = forwarded(site)
    edit(**HOSTED | {"pools": {"general": {"count": 1}}})

    run = Run(site, "acme").create()
    (leaving,) = run.plan.cluster.leaving
    assert forwarded(site) == before
    assert before[leaving.machine.route.port] == (["acme-general-2"], 50000)

    hosted["Vm", "acme-general-2"].delete(quiet)
    assert [*forwarded(site).values()] == [(["acme-general-1"], 50000)]
    assert Run(site, "acme").plan.site_settings == run.plan.site_settings


def test_a_port_that_was_deleted_is_drift_and_the_next_run_puts_it_back(site, hosted):
    before = forwarded(site)
    rule = next(each for each in rules(site) if each["name"] == "acme-general-1-talos")
    site.admin("deleteLoadBalancerRule", id=rule["id"])
    site.settle()

    assert drift(site) == [f"port {rule['publicport']} no longer leads to the Talos API of acme-general-1"]
    assert hosted.drifted() == [("Vm", "acme-general-1")]
    Run(site, "acme").create()
    assert forwarded(site) == before


def test_a_destroy_leaves_nothing(site, hosted):
    hosted.delete()

    assert PROJECT not in site.projects()


def test_limited_egress_opens_three_ports_of_the_endpoint_and_a_rule_for_another_is_drift(
    site, edit, endpoint
):
    edit(**HOSTED, firewall={"egress": []})
    run = Run(site, "acme").create().release()

    def open_to(*addresses):
        planned = (
            firewall.plan_egress(run.tenant, allows_by_default=False, hosted_address=each)
            for each in addresses
        )
        run["Firewall", "egress"].with_fields(
            rules=sorted({rule for each in planned for rule in each})
        ).create(quiet)

    open_to(endpoint)
    ports = (22, 2379, 6443, 8132, 50001)
    assert [port for port in ports if site.connects("acme-general-1", str(endpoint), port)] == [
        6443,
        8132,
        50001,
    ]
    assert (drift(site), failures_by_code(site.audit("acme").findings)) == ([], {})

    open_to(endpoint, other := IPv4Address(site.address(0, 201)))
    assert [f"{other}/32, which the files lack" in each for each in drift(site)] == [True] * 3

    open_to(other)
    assert f"{other}/32" in failures_by_code(site.audit("acme").findings)["firewall-changed"]
