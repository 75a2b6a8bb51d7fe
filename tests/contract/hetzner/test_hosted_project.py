"""A hosted tenant's project on the Hetzner simulator."""

from tests.support.hetzner_projects import make_live, path_of, rule_row
from tests.support.proxmox_site import failures_by_code

HOSTED = {"id": 1, "controlPlane": {"hosted": True}, "pools": {"web": {}}, "firewall": {"egress": []}}


def drift(site):
    tenant = site.tenant("acme")
    return site.kind.tenant_inventory(tenant).drift(tenant)


def test_a_worker_reaches_three_ports_of_its_endpoint_and_no_report_misses_a_load_balancer(hetzner):
    endpoint = str(hetzner.enable_hosting())
    make_live(hetzner, "acme", **HOSTED)
    (worker,) = (str(each.address) for each in hetzner.plan("acme").cluster.machines)

    assert [port for port in (22, 6443, 8132, 50001) if hetzner.connects(worker, endpoint, port)] == [
        6443,
        8132,
        50001,
    ]
    assert [port for port in (6443, 50000) if hetzner.connects(hetzner.address(9, 1), worker, port)] == [
        50000
    ]
    assert (hetzner.listed("acme", "load_balancers"), drift(hetzner)) == ({}, [])
    assert failures_by_code([*hetzner.audit("acme").findings, *hetzner.diagnose("acme").findings]) == {}


def test_a_rule_for_the_endpoint_that_is_lost_or_leads_elsewhere_is_drift(hetzner):
    endpoint, other = hetzner.enable_hosting(), hetzner.address(0, 201)
    make_live(hetzner, "acme", **HOSTED)
    rules = [*map(rule_row, hetzner.plan("acme").firewall.rules_with({"acme-api": str(endpoint)}))]
    next(each for each in rules if each.get("port") == "8132")["destination_ips"] = [f"{other}/32"]
    path = path_of(hetzner, "acme", "firewalls", "acme-nodes")
    hetzner.admin("acme", "POST", f"{path}/actions/set_rules", rules=rules)

    assert drift(hetzner) == [
        f"firewall acme-nodes lacks the rule `tcp 8132 to {endpoint}/32`",
        f"firewall acme-nodes has the further rule `tcp 8132 to {other}/32`",
    ]


def test_audit_sees_that_all_the_rules_lead_to_another_address_than_the_endpoint(hetzner):
    endpoint = hetzner.enable_hosting()
    make_live(hetzner, "acme", **HOSTED)

    hetzner.enable_hosting(slot=201)

    assert f"to {endpoint}/32" in failures_by_code(hetzner.audit("acme").findings)["firewall-changed"]
