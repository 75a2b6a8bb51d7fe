"""`doctor` does not pass a Ready Node whose etcd or boot is unwell, or that a run left cordoned."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tenantry.clients.cluster_doctor import ClusterDoctor
from tenantry.clients.talos.node import Service, Stage, TalosNode
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.findings import ok
from tenantry.fleet.health.boot import Boot, WaitingService
from tenantry.fleet.health.readiness import (
    ContainerState,
    ExpectedNode,
    NodeState,
    PodState,
    Workload,
    WorkloadState,
)

READY = NodeState(ready=True, reason="", provider_id="", labels={}, taint_keys=frozenset())
STUCK = Boot("booting", (WaitingService("ext-vpn", "Waiting for extension service config"),))
CORDONED = replace(READY, is_drained=True, taint_keys=frozenset({"node.kubernetes.io/unschedulable"}))


@pytest.mark.parametrize(
    ("node", "etcd", "boot", "code"),
    [
        (READY, Service("Running", True), Boot(), "nodes"),
        (READY, Service("Running", True), STUCK, "node-booting"),
        (READY, Service("Finished", False, "Finished"), STUCK, "etcd-unhealthy"),
        (CORDONED, Service("Running", True), Boot(), "node-cordoned"),
    ],
)
def test_a_ready_node_is_not_taken_at_its_word(monkeypatch, node, etcd, boot, code):
    monkeypatch.setattr(TalosNode, "stage", lambda _: Stage.CONFIGURED)
    monkeypatch.setattr(TalosNode, "services", lambda _: {"etcd": etcd})
    monkeypatch.setattr(TalosNode, "boot", lambda _: boot)
    monkeypatch.setattr(TalosNode, "server_errors", lambda _: {})
    monkeypatch.setattr(ClusterDoctor, "_controllers", SimpleNamespace(workloads=[]))
    checker = SimpleNamespace(tenant=SimpleNamespace(nodes=lambda: {"acme-cp-1": node}, bound_volumes=list))
    doctor = ClusterDoctor(None, checker, "", SimpleNamespace(machine_problems={}, cloud_problems={}))
    findings = doctor.findings([ExpectedNode("acme-cp-1", "127.0.0.2", False, is_control_plane=True)])
    assert [each.code for each in findings] == [code]


def test_a_silent_node_behind_nat_is_named_by_both_of_its_addresses(monkeypatch):
    monkeypatch.setattr(TalosNode, "_refusal", lambda *_: "connection refused")
    monkeypatch.setattr(ClusterDoctor, "_controllers", SimpleNamespace(workloads=[]))
    checker = SimpleNamespace(tenant=SimpleNamespace(nodes=dict))
    doctor = ClusterDoctor(None, checker, "", SimpleNamespace(machine_problems={}, cloud_problems={}))
    (finding,) = doctor.findings([ExpectedNode("acme-general-1", "10.0.0.5 via 127.0.0.2", False)])
    assert finding.code == "node-unreachable"
    assert "does not answer on 10.0.0.5 via 127.0.0.2:50000" in finding.message
    assert "only while 127.0.0.2 leads to a control-plane node" in finding.message


def test_an_api_server_that_does_not_start_is_quoted(monkeypatch):
    def nodes():
        raise TemporaryError("The Kubernetes API is not ready")

    monkeypatch.setattr(TalosNode, "stage", lambda _: Stage.CONFIGURED)
    monkeypatch.setattr(TalosNode, "services", lambda _: {})
    monkeypatch.setattr(TalosNode, "server_errors", lambda _: {"kube-apiserver": "Error: unknown flag: --a"})
    monkeypatch.setattr(ClusterDoctor, "_controllers", SimpleNamespace(workloads=[]))
    checker = SimpleNamespace(tenant=SimpleNamespace(nodes=nodes))
    doctor = ClusterDoctor(None, checker, "", SimpleNamespace(machine_problems={}, cloud_problems={}))
    _, finding = doctor.findings([ExpectedNode("acme-cp-1", "127.0.0.2", False, is_control_plane=True)])
    assert (finding.code, "unknown flag: --a" in finding.message) == ("crash-loop", True)


@pytest.mark.parametrize(("age", "code"), [(10, "no-answer"), (300, "controller-log")])
def test_a_controller_that_reaches_the_api_again_is_not_blamed_for_a_reboot(monkeypatch, age, code):
    line = 'Get "https://127.64.1.2:6443/api/v1/nodes": dial tcp 127.64.1.2:6443: i/o timeout'
    ccm = Workload("management", "Deployment", "tenantry-acme", "ccm")
    pod = PodState("ccm-1", "", (ContainerState("ccm", 0, 900, "", ""),))
    management = SimpleNamespace(
        workload=lambda _: WorkloadState(1, 1, True, "", (pod,)),
        log=lambda namespace, pod, container, seconds: [line] if age < seconds else [],
    )
    controllers = SimpleNamespace(
        workloads=[ccm], log_seconds={}, judge_log=lambda *_: ok("controller-log", "fine")
    )
    monkeypatch.setattr(ClusterDoctor, "_controllers", controllers)
    tenant = SimpleNamespace(nodes=dict, server="https://127.64.1.2:6443")
    doctor = ClusterDoctor(None, SimpleNamespace(tenant=tenant, management=management), "", None)
    assert doctor.findings([])[-1].code == code
