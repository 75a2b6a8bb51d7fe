"""What `doctor` says of a management cluster that is to host, and of a hosted control plane's pods."""

from datetime import UTC, datetime, timedelta

import pytest

from tenantry.clients.kubernetes.objects import workload_state
from tenantry.fleet.health.hosted import management
from tenantry.fleet.health.hosted.certificates import certificates_finding
from tenantry.fleet.health.readiness import Workload, controller_problems
from tenantry.fleet.schema.hosting import Hosting
from tests.support import fleets, hosted_charts

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
TAINT = {"key": "hosting", "effect": "NoSchedule"}


def hosting(**fields):
    return Hosting.model_validate({**fleets.HOSTING, **fields})


@pytest.mark.parametrize(
    ("asked", "annotations", "severity", "words"),
    [
        (None, DEFAULT, "ok", "fast"),
        ("fast", {}, "ok", "fast"),
        (None, {}, "failed", "no default storage class"),
        ("fats", DEFAULT, "failed", "did you mean 'fast'"),
    ],
)
def test_etcd_needs_a_storage_class(asked, annotations, severity, words):
    classes = [{"metadata": {"name": "fast", "annotations": annotations}}]

    found = management.storage_finding(hosting(storageClass=asked), classes)

    assert (found.severity, words in found.message) == (severity, True)


@pytest.mark.parametrize(
    ("settings", "count", "spec", "severity"),
    [
        ({}, 1, {}, "ok"),
        ({}, 3, {}, "warning"),
        ({"nodeSelector": {"role": "other"}}, 1, {}, "failed"),
        ({}, 1, {"unschedulable": True}, "failed"),
        ({}, 1, {"taints": [TAINT]}, "failed"),
        ({"tolerations": [TAINT]}, 1, {"taints": [TAINT]}, "ok"),
    ],
)
def test_the_pods_need_nodes(settings, count, spec, severity):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    node = {"metadata": {"labels": {"role": "hosting"}}, "spec": spec, "status": ready}

    assert management.nodes_finding(hosting(**settings), count, [node]).severity == severity


def service(namespace, ingress, **spec):
    return {
        "metadata": {"namespace": namespace, "name": "endpoint"},
        "spec": {"type": "LoadBalancer", **spec},
        "status": {"loadBalancer": {"ingress": ingress}},
    }


@pytest.mark.parametrize(
    ("services", "severity"),
    [
        ([], "unverified"),
        ([service("other", [{"ip": "192.0.2.7"}])], "ok"),
        ([service("other", [{"ip": "192.0.2.7"}], loadBalancerClass="example.com/other")], "unverified"),
        (
            [service("other", [{"ip": "192.0.2.7"}]), service("hosted-acme", [{"hostname": "a.example"}])],
            "failed",
        ),
    ],
)
def test_only_an_address_shows_a_load_balancer(services, severity):
    assert management.load_balancer_finding(hosting(), "acme", services).severity == severity


@pytest.mark.usefixtures("programs")
def test_the_pods_certificates_are_judged_by_their_dates(tmp_path):
    files = hosted_charts.files_of(hosted_charts.plan_of(fleets.hosted_tenant(tmp_path)))
    now = datetime.now(UTC)

    found = [certificates_finding("acme", files, now + timedelta(days=days)) for days in (0, 300, 400)]

    assert [each.severity for each in found] == ["ok", "warning", "failed"]
    assert "missing or damaged" in certificates_finding("acme", {**files, "ca.crt": "cut"}, now).message


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"waiting": {"reason": "CrashLoopBackOff"}}, "check-isolation: exit code 3 it is not enforced"),
        ({"terminated": {"exitCode": 0}}, "kube-apiserver: PodInitializing"),
    ],
)
def test_a_pod_that_is_stuck_in_an_init_container_says_why(state, words):
    ended = {"terminated": {"exitCode": 3, "message": "it is not enforced"}}
    init = {"name": "check-isolation", "restartCount": 1, "state": state, "lastState": ended}
    server = {
        "name": "kube-apiserver",
        "restartCount": 0,
        "state": {"waiting": {"reason": "PodInitializing"}},
    }
    pod = {
        "metadata": {"name": "a"},
        "status": {"initContainerStatuses": [init], "containerStatuses": [server]},
    }
    deployment = {"kind": "Deployment", "metadata": {"generation": 1}, "spec": {"replicas": 1}}

    (problem,) = controller_problems(
        Workload("management", "Deployment", "hosted-acme", "api-server"), workload_state(deployment, [pod])
    )

    assert words in problem
