"""How the plan replaces a node that is named in `retired`."""

import pytest

from tests.support import fleets


def test_the_heir_of_a_retired_worker_goes_to_its_host(tmp_path):
    first = fleets.plan(fleets.tenant(tmp_path, pools={"a": {"count": 2}}))
    second = fleets.plan(
        fleets.tenant(tmp_path, pools={"a": {"count": 2}}, retired=["acme-a-1"]), fleets.applied(first)
    )
    assert second.new_machines == {"acme-a-3": first.new_machines["acme-a-1"]}


@pytest.mark.parametrize(("name", "warnings"), [("acme-a-2", 0), ("acme-a-22", 1)])
def test_a_retired_name_that_no_node_had_is_pointed_out(tmp_path, name, warnings):
    first = fleets.plan(fleets.tenant(tmp_path, pools={"a": {"count": 2}}))
    second = fleets.plan(
        fleets.tenant(tmp_path, pools={"a": {"count": 1}}, retired=[name]), fleets.applied(first)
    )
    assert len(fleets.warnings(second, "retired-unknown")) == warnings
