"""The first rollout of a cluster that was made by hand without a VIP, on fake nodes."""

import json

import pytest

from tests.support.fake_cluster.promises import assert_converged
from tests.support.fake_cluster.tenant import Tenant


@pytest.mark.parametrize("schematic", ["vanilla", "of-the-factory"])
def test_it_gets_the_vip_before_anything_waits_for_that(stack, cluster, running, schematic):
    stack.add_static_machines(10, 11, 12, 20)
    tenant = running(Tenant().edit_pool("cp", static=(10, 11, 12)).edit_pool("metal", static=(20,)))
    cluster.needs_vip_document = True
    stack.up(tenant.edit(schematic=schematic, patches=(json.dumps({"kind": "Layer2VIPConfig"}),)))
    assert cluster.events[0] == ("config", "acme-cp-10")
    assert cluster.nodes_that_had("reset", "first config", "bootstrap") == []
    assert_converged(stack)
