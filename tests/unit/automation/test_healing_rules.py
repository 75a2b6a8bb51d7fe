"""When healing starts or replaces a node, and when it holds back."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tenantry.automation.engine import etcd_members
from tenantry.automation.reconcile.healing import NodeHealth, plan_healing
from tenantry.clients.talos.node import Member, Service
from tenantry.fleet.errors import TenantryError

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LONG = NOW - timedelta(hours=1)


def healing(api_answers=True, last_tried=None, members=3, workers=3, **failing):
    names = [*(f"cp{n}" for n in range(members)), *(f"w{n}" for n in range(workers))]
    nodes = [NodeHealth(name, name.startswith("cp"), *failing.get(name, ("running",))) for name in names]
    return plan_healing(
        nodes, api_answers=api_answers, last_tried=last_tried or {}, replace_after=900, now=NOW
    )


@pytest.mark.parametrize(
    ("case", "replaced", "reason"),
    [
        ({"w0": ("running", NOW)}, None, ""),
        ({"w0": ("running", LONG)}, "w0", ""),
        ({"w0": ("gone",), "cp1": ("running", LONG)}, "cp1", ""),
        ({"cp0": ("gone",), "cp1": ("running", NOW)}, None, "quorum is at risk"),
        ({"cp0": ("gone",), "cp1": ("unknown",)}, None, "quorum is at risk"),
        ({"cp0": ("gone",), "members": 1}, None, "only etcd"),
        ({"w0": ("gone",), "api_answers": False}, None, "the runner is cut off"),
        ({f"w{n}": ("running", LONG) for n in range(3)}, None, "3 of 6 nodes fail together"),
        ({"w0": ("unknown", LONG)}, None, "its host does not answer"),
        ({"w0": ("running", LONG, "", True)}, None, "its data disks would be deleted"),
        ({"w0": ("gone", LONG, "", True)}, "w0", ""),
        ({"w0": ("running", LONG, "", False, True), "members": 0}, None, "hosted control plane is failing"),
        ({"w0": ("running", LONG), "members": 0}, "w0", ""),
        ({"w0": ("static", LONG)}, None, "static machine"),
        ({"w0": ("running", LONG), "last_tried": {"replace w0": LONG}}, None, "to no avail"),
    ],
)
def test_when_healing_replaces_and_when_it_holds_back(case, replaced, reason):
    found = healing(**case)
    assert (found.replace, reason in found.held_back, bool(found.held_back)) == (replaced, True, bool(reason))


def test_stopped_machines_are_started_even_without_quorum_but_not_at_every_sweep():
    stopped = {"cp0": ("stopped",), "cp1": ("stopped",), "api_answers": False}
    assert healing(**stopped).start == ("cp0", "cp1")
    assert healing(**stopped, last_tried={"start cp0": NOW}).start == ("cp1",)


@pytest.mark.parametrize(("failed", "expelled"), [("a", ["a"]), ("b", [])])
def test_healing_takes_a_member_out_of_etcd_only_if_all_the_others_are_healthy(failed, expelled):
    def node(name, address):
        return SimpleNamespace(
            name=name,
            address=address,
            etcd=lambda: Service("Running", name != failed),
            members=lambda: [Member(each, frozenset(each), False) for each in "abc"],
            remove_member=lambda member: removed.append(member.id),
        )

    removed, stored = [], SimpleNamespace(secrets=SimpleNamespace(node=node))
    stored.control_plane = {each: f"public {each}" for each in "abc"}
    stored.etcd_addresses = {each: each for each in "abc"}
    with nullcontext() if expelled else pytest.raises(TenantryError, match="quorum is at risk"):
        etcd_members.expel(stored, "a")
    assert removed == expelled
