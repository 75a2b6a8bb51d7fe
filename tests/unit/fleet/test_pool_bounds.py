"""A pool with `min` and `max` runs at the one, and counts towards a quota at the other."""

import pytest

from tenantry.fleet.checks.node_warnings import node_warnings
from tenantry.fleet.errors import FileError
from tenantry.fleet.windows.holding import hold
from tenantry.fleet.windows.in_force import InForce
from tests.support import fleets


def tenant(folder, pool, **fields):
    return fleets.tenant(folder, pools={"auto": pool}, **fields)


@pytest.mark.parametrize("least", [0, 2])
def test_it_starts_at_its_minimum_and_validate_says_what_scales_it(tmp_path, least):
    acme = tenant(tmp_path, {"min": least, "max": 5})
    assert [*acme.virtual_nodes.values()].count("auto") == least
    (warning,) = node_warnings(acme)
    assert warning.field == "pools.auto.max"
    assert "only `tenantry scale acme auto COUNT` scales this pool" in warning.message


def test_the_quota_is_checked_at_its_maximum(tmp_path):
    pool = {"min": 1, "max": 5, "cpu": 4}
    assert tenant(tmp_path, pool, quota={"cpu": 22}).total("cpu") == 22
    with pytest.raises(FileError, match="with each pool at its `max`, need 22"):
        tenant(tmp_path, pool, quota={"cpu": 21})


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        ({"min": 1}, "go together"),
        ({"max": 1}, "go together"),
        ({"min": 3, "max": 2}, "more than `max`"),
        ({"min": 1, "max": 3, "count": 2}, "remove `count`"),
        ({"min": 1, "max": 3, "addresses": ["10.64.1.200"]}, "static machines takes no max, min"),
    ],
)
def test_faulty_bounds_are_named(tmp_path, pool, words):
    with pytest.raises(FileError, match=words):
        tenant(tmp_path, pool)


def test_a_new_minimum_waits_for_a_window_only_when_a_count_would(tmp_path):
    stored = InForce.of(tenant(tmp_path, {"count": 1, "cpu": 8}))
    grown = hold(tenant(tmp_path, {"min": 2, "max": 4, "cpu": 8}), stored)
    assert (grown.tenant.pools["auto"].count, grown.waiting) == (2, ())
    paid_for_by_smaller_nodes = hold(tenant(tmp_path, {"min": 2, "max": 4}, quota={"cpu": 10}), stored)
    assert paid_for_by_smaller_nodes.tenant.pools["auto"].count == 1


def test_the_addresses_and_pod_networks_must_last_up_to_its_maximum(tmp_path):
    with pytest.raises(FileError, match=r"room for .* workers, not 900"):
        tenant(tmp_path, {"min": 0, "max": 900}, podSubnet="10.128.0.0/12", serviceSubnet="10.96.0.0/12")
    with pytest.raises(FileError, match="a /24 for each of the 5 nodes"):
        tenant(tmp_path, {"min": 0, "max": 4}, podSubnet="10.244.0.0/22")


def test_a_higher_maximum_waits_for_the_smaller_nodes_that_pay_for_it(tmp_path):
    stored = InForce.of(tenant(tmp_path, {"min": 0, "max": 1, "cpu": 8}))
    held = hold(tenant(tmp_path, {"min": 0, "max": 4}, quota={"cpu": 10}), stored)
    assert held.tenant.pools["auto"].most == 1
    assert "pools.auto.max: from 1 to 4" in held.waiting


def test_a_count_in_place_of_the_bounds_waits_since_it_may_replace_nodes(tmp_path):
    held = hold(tenant(tmp_path, {"count": 2}), InForce.of(tenant(tmp_path, {"min": 0, "max": 4})))
    assert [*held.tenant.scaled_pools] == ["auto"]
    assert held.waiting == ("pools.auto.count: from `min` and `max` to 2",)
