"""Which nodes a pool with `min` and `max` has, from its node record and its site."""

import random

import pytest

from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.scaling import orders
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes
from tenantry.sites.proxmox.plan.evacuation import with_retired
from tests.support import fleets


def web(*numbers):
    return tuple(f"acme-web-{number}" for number in numbers)


def acme(folder, least=0, most=5, **fields):
    return fleets.tenant(folder, pools={"web": {"min": least, "max": most}}, **fields)


def nodes_of(tenant, entry=None, machines=()):
    record = NodeRecord(pools={"web": entry} if entry else {})
    return workers(tenant.with_nodes(record, ["acme-cp-1", *machines]))


def workers(tenant):
    return tuple(node for node, pool in tenant.virtual_nodes.items() if pool == "web")


def pool(entry, least=0, most=5, made=None):
    return ScaledPool("acme", "web", least, most, entry, entry.nodes if made is None else made)


def test_a_pool_has_the_nodes_that_its_record_names(tmp_path):
    assert nodes_of(acme(tmp_path), PoolNodes(nodes=web(2, 10)), web(2)) == web(2, 10)


@pytest.mark.parametrize(
    "entry", [None, PoolNodes(), PoolNodes(nodes=web(2))], ids=["lost", "empty", "behind"]
)
def test_a_record_that_lacks_a_node_does_not_remove_it(tmp_path, entry):
    assert nodes_of(acme(tmp_path), entry, web(2, 4, 5)) == web(2, 4, 5)


def test_only_the_node_that_is_named_leaves_and_its_name_is_not_given_out(tmp_path):
    entry = PoolNodes(nodes=web(2), leaving=web(1))
    assert nodes_of(acme(tmp_path), entry, web(1, 2)) == web(2)
    assert nodes_of(acme(tmp_path, least=2), entry, web(1, 2)) == web(2, 3)


def test_a_lower_maximum_takes_unmade_nodes_before_the_highest_numbers(tmp_path):
    entry = PoolNodes(nodes=web(1, 2, 3, 4))
    assert nodes_of(acme(tmp_path, most=3), entry, web(2, 3, 4)) == web(2, 3, 4)
    assert nodes_of(acme(tmp_path, most=2), entry, web(2, 3, 4)) == web(2, 3)


@pytest.mark.parametrize("machines", [web(1, 2, 3), web(1, 2, 3, 4), web(1, 3, 4)])
def test_a_retired_node_has_one_successor_at_every_stage(tmp_path, machines):
    tenant = acme(tmp_path, retired=list(web(2)))
    assert nodes_of(tenant, PoolNodes(nodes=web(1, 2, 3)), machines) == web(1, 3, 4)


@pytest.mark.parametrize(
    ("recorded", "machines"), [(web(1, 2, 3), web(1, 2, 3)), (web(1, 2, 3), web(1, 3, 4)), ((), web(1, 2, 3))]
)
def test_a_node_that_its_site_replaces_has_one_successor(tmp_path, recorded, machines):
    tenant = acme(tmp_path, most=3).with_nodes(NodeRecord(pools={"web": PoolNodes(nodes=recorded)}), machines)
    assert workers(with_retired(tenant, web(2))) == web(1, 3, 4)


def test_a_record_cannot_name_a_node_of_another_pool_or_tenant(tmp_path):
    entry = PoolNodes(nodes=("acme-cp-2", "other-web-1", "acme-web-01", "acme-web-x"), leaving=("acme-cp-1",))
    tenant = acme(tmp_path).with_nodes(NodeRecord(pools={"web": entry, "cp": entry}), ["acme-cp-1"])
    assert tenant.virtual_nodes == {"acme-cp-1": "cp"}


def test_growth_takes_the_lowest_free_names_and_counts_what_is_leaving():
    entry = PoolNodes(nodes=web(3), leaving=web(1), refused=web(2))
    assert pool(entry).grown(2).nodes == web(3, 4, 5)
    with pytest.raises(InputError, match="cannot have 5 nodes: its `max` is 5, with 1 yet to leave"):
        pool(entry).grown(3)


def test_a_removal_keeps_the_minimum_and_may_be_repeated():
    entry = pool(PoolNodes(nodes=web(1, 2)), least=1).without(web(1))
    assert entry == PoolNodes(nodes=web(2), leaving=web(1)) == pool(entry, least=1).without(web(1))
    with pytest.raises(InputError, match="its `min` is 1"):
        pool(entry, least=1).without(web(2))
    with pytest.raises(InputError, match="has no node acme-cp-1"):
        pool(entry).without(["acme-cp-1"])


def test_only_nodes_that_are_not_made_can_be_cancelled():
    growing = pool(PoolNodes(nodes=web(1, 2, 3), refused=web(4)), made=web(1))
    assert growing.cancelled(2, registered=web(3)) == PoolNodes(nodes=web(1, 3), leaving=web(2))
    with pytest.raises(InputError, match="2 nodes to cancel, not 3"):
        growing.cancelled(3, registered=web(3))


def test_a_smaller_size_takes_unmade_nodes_then_unhealthy_ones_then_the_highest():
    shrinking = pool(PoolNodes(nodes=web(1, 2, 3, 4, 5)), made=web(1, 3, 4, 5))
    left = [shrinking.resized(size, first_to_go=web(3)).nodes for size in (4, 3, 2)]
    assert left == [web(1, 3, 4, 5), web(1, 4, 5), web(1, 4)]


def test_a_larger_size_takes_back_leaving_nodes_and_forgets_refusals():
    entry = PoolNodes(nodes=web(1), leaving=web(4), refused=web(2))
    assert pool(entry).resized(3) == PoolNodes(nodes=web(1, 2, 4))


def test_a_node_that_the_autoscaler_has_closed_is_not_taken_back():
    shrinking = pool(PoolNodes(nodes=web(2), leaving=web(1)), most=3)
    assert shrinking.resized(2, condemned=web(1)) == PoolNodes(nodes=web(2, 3), leaving=web(1))
    with pytest.raises(InputError, match="until acme-web-1 has left"):
        shrinking.resized(3, condemned=web(1))


def test_what_is_asked_during_a_run_outlasts_it():
    given = PoolNodes(nodes=web(1, 2), leaving=web(3))
    meanwhile = pool(pool(given).grown(1)).without(web(2))
    assert orders.after_run(meanwhile, given, web(1, 2)) == PoolNodes(nodes=web(1, 4), leaving=web(2))


@pytest.mark.parametrize("seed", range(20))
def test_orders_runs_kills_and_lost_records_never_lose_a_node_or_exceed_the_maximum(tmp_path, seed):
    tenant, rng = acme(tmp_path, least=1, most=4), random.Random(seed)
    machines = made = web(1)
    entry, may_leave, running = PoolNodes(nodes=made), set(), None
    for _ in range(200):
        step, scaled = (
            rng.choice(["grow", "shrink", "begin", "begin", "end", "end", "kill", "lose"]),
            pool(entry, 1, 4, made),
        )
        if step == "grow" and scaled.room > entry.target_size:
            entry = scaled.grown(1)
        elif step == "shrink" and len(entry.nodes) > 1:
            may_leave.add(node := rng.choice(entry.nodes))
            entry = scaled.without([node])
        elif step == "begin" and not running:
            running = entry, nodes_of(tenant, entry, machines)
            machines = tuple({*machines, *running[1]})
        elif step == "end" and running:
            assert {*machines} - {*running[1]} <= may_leave
            may_leave -= {*machines} - {*running[1]}
            machines = made = running[1]
            entry, running = orders.after_run(entry, *running), None
        elif step == "kill":
            running = None
        elif step == "lose" and not running and {*machines} == {*made}:
            entry = PoolNodes(nodes=made)
        assert len(machines) <= 4


@pytest.mark.parametrize("text", [None, "", "{", "[]", '{"format": 1, "pools": 3}'])
def test_a_damaged_record_counts_as_lost(text):
    assert NodeRecord.decode("acme", text) == NodeRecord()


def test_a_record_of_format_1_opens_and_a_newer_one_is_refused():
    text = (
        '{"format":1,"pools":{"web":{"nodes":["acme-web-1"],"leaving":["acme-web-2"],'
        '"refused":["acme-web-3"]}}}'
    )
    record = NodeRecord.decode("acme", text)
    assert record.pools == {"web": PoolNodes(nodes=web(1), leaving=web(2), refused=web(3))}
    assert record.encode() == text
    with pytest.raises(TenantryError, match="newer Tenantry"):
        NodeRecord.decode("acme", '{"format": 2}')
