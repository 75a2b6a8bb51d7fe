"""What Hetzner would refuse half way through a run is found when planning."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import hetzner_fleets as hetzner
from tests.support.fleets import ACME


@pytest.fixture
def plan(tmp_path):
    return lambda snapshot=hetzner.EMPTY, **fields: hetzner.plan(hetzner.tenant(tmp_path, **fields), snapshot)


def test_no_node_gets_the_address_of_the_public_gateway(plan):
    (machine,) = plan(site={"network": "172.31.0.0/16"}).cluster.machines
    assert machine.private_address == IPv4Address("172.31.1.2")


def test_a_node_and_a_load_balancer_of_one_name_have_two_addresses(plan):
    listeners = {"web-1": {"ports": [{"port": 443, "pools": ["listener-web"]}]}}
    fields = {"pools": {"listener-web": {}}, "listeners": listeners}
    first = plan(**fields)
    for made in (first, plan(hetzner.applied(first), **fields)):
        server, balancer = made.servers[-1], made.load_balancers[-1]
        assert server.name == balancer.name
        assert server.machine.private_address != balancer.private_address


@pytest.mark.parametrize("network", ["198.18.0.0/16", "192.0.2.0/24", "240.0.0.0/16"])
def test_a_network_must_be_of_rfc_1918(tmp_path, network):
    with pytest.raises(FileError, match="must be a private range"):
        load_fleet(hetzner.write(tmp_path, site={"network": network}))


def test_a_network_holds_a_hundred_with_those_that_are_yet_to_leave(plan):
    pools = {"a": {"count": 49}, "b": {"count": 49}, "far": {"location": "hil"}}
    full = hetzner.applied(plan(pools=pools))
    assert plan(full, pools=pools).new_machines == {}
    with pytest.raises(RefusalError, match="would have 101 servers and load balancers"):
        plan(full, pools=pools, retired=["acme-a-1"])


def test_each_network_of_a_firewall_rule_counts(tmp_path):
    opening = {"cidr": [f"127.0.0.{n}" for n in range(20)], "ports": list(range(1, 14))}
    firewall = {"ingress": [opening], "egress": [opening]}
    (found,) = load_fleet(hetzner.write(tmp_path, {"acme": ACME | {"firewall": firewall}})).findings_for(
        "acme"
    )
    assert (found.field, "Hetzner takes 500" in found.message) == ("firewall", True)


def test_the_rules_that_a_plan_adds_count_too(plan):
    site = {"adminNetworks": [f"127.1.0.{n}/32" for n in range(100)]}
    opening = {"cidr": [f"127.0.0.{n}" for n in range(20)], "ports": list(range(1, 16))}
    assert plan(site=site, firewall={"ingress": [opening]}).firewall.rules
    with pytest.raises(RefusalError, match=r"501 .* Hetzner takes 500"):
        plan(site=site, firewall={"ingress": [opening]}, pools={"far": {"location": "hil"}})


def test_a_type_that_is_sold_out_is_not_said_to_be_lacking(plan):
    types = hetzner.CATALOG.server_types
    scarce = replace(types["cx33"], locations=frozenset({"nbg1"}), sold_out=frozenset({"fsn1"}))
    snapshot = replace(
        hetzner.EMPTY, catalog=replace(hetzner.CATALOG, server_types={**types, "cx33": scarce})
    )
    with pytest.raises(RefusalError, match=r"fsn1 is sold out of cx33 for now.*run again later"):
        plan(snapshot, pools={"web": {"serverType": "cx33"}})
