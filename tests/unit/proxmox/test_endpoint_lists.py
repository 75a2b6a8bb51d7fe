"""Every one of a site's endpoints counts in the checks, the claims and the rules."""

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites import kind_of
from tenantry.sites.proxmox.plan.network import firewall
from tenantry.sites.proxmox.plan.release_values import controller_values
from tests.support import fleets

A, B, C = "https://192.0.2.1:8006", "https://192.0.2.2:8006", "https://192.0.2.3:8443"


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        ("http://pve", "dc1.endpoint: must be the API's address"),
        ([A, "http://pve"], r"dc1.endpoint\[1\]: must be the API's address"),
        ([A, [B]], r"dc1.endpoint\[1\]: must be a single value"),
        ([], "dc1.endpoint: must list between 1 and 32"),
        ([A, f"{A}/api2/json"], f"dc1.endpoint: {A} is listed twice"),
    ],
)
def test_a_wrong_endpoint_is_refused(tmp_path, endpoint, words):
    with pytest.raises(FileError, match=words):
        fleets.tenant(tmp_path, {"endpoint": endpoint})


@pytest.mark.parametrize(("one", "other"), [(A, [A]), ([A, B, C], [C, A, B])])
def test_neither_the_form_nor_the_order_changes_what_is_stored(tmp_path, one, other):
    def stored(endpoint):
        site = {**fleets.ISOLATED["site"], "endpoint": endpoint}
        made = fleets.plan(fleets.tenant(tmp_path, site, fleets.ISOLATED["top"]))
        return (
            made.cluster.site_address,
            made.cluster.connection,
            made.firewalls,
            controller_values(made, "ccm"),
        )

    assert stored(one) == stored(other)


def test_two_sites_with_an_endpoint_in_common_cannot_share_vmids(tmp_path):
    sites = {
        "dc1": {**fleets.SITE, "endpoint": [A, B]},
        "dc2": {**fleets.SITE, "endpoint": [C, B], "network": {"cidr": "127.65.0.0/16", "vlanBase": 1000}},
    }
    tenants = {"acme": fleets.ACME, "globex": {"id": 1, "site": "dc2"}}
    (clash,) = load_fleet(fleets.write(tmp_path, tenants, sites=sites)).findings_for("acme")
    assert "VMIDs 101000-101999, VLAN 1001" in clash.message


def test_no_endpoint_may_lie_among_a_tenants_addresses(tmp_path):
    with pytest.raises(FileError, match=r"holds 127\.64\.1\.20, which is Proxmox"):
        fleets.tenant(tmp_path, {"endpoint": [A, "https://127.64.1.20:8006"]})


def test_every_endpoint_is_closed_to_tenants_and_open_to_the_management_tenant(tmp_path):
    site = {"endpoint": [A, B, C], "firewall": {"isolate": True, "managementTenant": "acme"}}
    acme = fleets.tenant(tmp_path, site, fleets.ISOLATED["top"], ccm=False, csi=False)
    assert {f"192.0.2.{n}/32" for n in (1, 2, 3)} <= {*map(str, firewall.out_of_bounds(acme.site))}
    rules = next(iter(fleets.plan(acme).firewalls.values())).rules
    opened = [(each["dest"], each["dport"]) for each in rules if each.get("dport") in ("8006", "8443")]
    assert opened == [("192.0.2.1-192.0.2.2", "8006"), ("192.0.2.3", "8443")]


def test_the_management_tenants_rule_needs_the_address_of_every_endpoint(tmp_path):
    site = {"endpoint": [A, "https://pve2.example.com:8006"], "firewall": {"managementTenant": "acme"}}
    with pytest.raises(FileError, match=r"cannot name the endpoint pve2\.example\.com"):
        fleets.tenant(tmp_path, site)


@pytest.mark.parametrize(("ending", "code"), [("EOF", "no-answer"), ("connection refused", "controller-log")])
def test_a_proxy_that_reaches_no_endpoint_is_reported_but_not_one_that_is_starting(tmp_path, ending, code):
    acme = fleets.tenant(tmp_path, {"endpoint": [A, B]})
    controllers = kind_of(acme.site).controllers(acme)
    line = f'Get "http://127.0.0.1:8006/api2/json/version": {ending}'
    assert controllers.judge_log(controllers.workloads[0], [line]).code == code


def test_a_plugin_that_lost_its_endpoint_is_explained(tmp_path):
    acme = fleets.tenant(tmp_path, {"endpoint": [A, B]})
    failure = f'Get "{A}/api2/json/access/acl": dial tcp 192.0.2.1:8006: connect: no route to host'
    (remedy,) = kind_of(acme.site).remedies(acme, failure)
    assert "Run again, and another is chosen" in remedy
