"""`doctor` fails a bound volume that no node can reach."""

import pytest

from tenantry.clients.kubernetes.objects import bound_volumes
from tenantry.fleet.health.readiness import NodeState
from tenantry.fleet.health.volumes import check_volumes

ZONE = "topology.kubernetes.io/zone"


def volume(phase="Bound", **expression):
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["pve2"], **expression}]}]
    spec = {
        "claimRef": {"namespace": "shop", "name": "db"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    return {"metadata": {"name": "pvc-1"}, "spec": spec, "status": {"phase": phase}}


def node(host, *taints):
    return NodeState(ready=True, reason="", provider_id="", labels={ZONE: host}, taint_keys=frozenset(taints))


@pytest.mark.parametrize("others", [[], [node("pve2", "node-role.kubernetes.io/control-plane")]])
def test_a_volume_whose_host_has_no_worker_is_named_with_its_claim(others):
    (found,) = check_volumes(bound_volumes([volume()]), [node("pve1"), *others])
    assert found.severity == "failed"
    assert f"volume pvc-1 of claim shop/db needs a node with {ZONE}=pve2, and there is none" in found.message


@pytest.mark.parametrize(
    "harmless",
    [
        volume(values=["pve1", "pve2"]),
        volume(phase="Released"),
        volume(operator="NotIn"),
        {**volume(), "spec": {"claimRef": {"namespace": "shop", "name": "db"}}},
    ],
    ids=["reachable", "unbound", "another operator", "not pinned"],
)
def test_any_other_volume_passes(harmless):
    assert list(check_volumes(bound_volumes([harmless]), [node("pve1")])) == []
