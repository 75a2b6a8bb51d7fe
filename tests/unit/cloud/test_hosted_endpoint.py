"""Which address a firewall's rules are compared with, for a hosted control plane."""

from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.sites.cloud.plan.firewall import hosted_endpoint

DESTINATIONS = ["192.0.2.1/32", "192.0.2.9/32", "192.0.2.9/32", *["0.0.0.0/0"] * 3]


def test_a_known_address_outranks_the_rules():
    assert hosted_endpoint(IPv4Address("192.0.2.5"), DESTINATIONS) == IPv4Address("192.0.2.5")


def test_otherwise_it_is_the_single_host_that_most_rules_lead_to():
    assert hosted_endpoint(None, DESTINATIONS) == IPv4Address("192.0.2.9")
    assert hosted_endpoint(None, ["0.0.0.0/0"]) == UNALLOCATED
