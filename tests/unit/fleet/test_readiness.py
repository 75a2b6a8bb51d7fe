from dataclasses import replace

import pytest

from tenantry.fleet.health import readiness
from tenantry.fleet.health.readiness import (
    ContainerState,
    ExpectedNode,
    NodeState,
    PodState,
    Workload,
    WorkloadState,
)

READY = NodeState(True, "", "proxmox://dc1/100", dict.fromkeys(readiness.TOPOLOGY_LABELS, "x"), frozenset())
CCM = Workload("management", "Deployment", "tenantry-acme", "ccm")


@pytest.mark.parametrize(
    ("node", "fault"),
    [
        (None, "has not registered"),
        (replace(READY, ready=False, reason="no CNI"), "is not Ready: no CNI"),
        (replace(READY, taint_keys={readiness.UNINITIALIZED}), "still has the uninitialized taint"),
        (replace(READY, provider_id=""), "lacks its providerID"),
        (replace(READY, labels={}), "lacks its providerID or topology labels"),
    ],
)
def test_a_node_under_a_ccm_is_at_fault(node, fault):
    assert fault in readiness.node_problem(ExpectedNode("a", "127.0.0.2", True), node)


def test_a_node_without_a_ccm_needs_only_to_be_ready():
    assert (
        readiness.node_problem(ExpectedNode("a", "127.0.0.2", False), replace(READY, provider_id="")) is None
    )


@pytest.mark.parametrize(("restarts", "seconds", "sound"), [(0, 1, True), (3, 2, False), (3, 60, True)])
def test_a_container_that_has_just_restarted_does_not_count(restarts, seconds, sound):
    pod = PodState("p", "", (ContainerState("ccm", restarts, seconds, "", "exit code 0"),))
    assert (readiness.controller_problems(CCM, WorkloadState(1, 1, True, "", (pod,))) == []) == sound


@pytest.mark.parametrize(
    "workload", [None, WorkloadState(0, 0, True, "", ()), WorkloadState(1, 1, False, "", ())]
)
def test_a_missing_empty_or_outdated_workload_is_at_fault(workload):
    assert readiness.controller_problems(CCM, workload)


def test_a_node_that_a_run_left_cordoned_is_a_problem_and_one_that_its_tenant_cordoned_is_not():
    expected = ExpectedNode("a", "127.0.0.2", False)
    cordoned = replace(READY, taint_keys=frozenset({"node.kubernetes.io/unschedulable"}))
    assert "is cordoned by a run" in readiness.node_problem(expected, replace(cordoned, is_drained=True))
    assert readiness.node_problem(expected, cordoned) is None
    assert readiness.node_problem(expected, replace(READY, is_drained=True)) is None
