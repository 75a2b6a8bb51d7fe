"""The bootstrap objects on a real API server, over those that a simulated Talos has made."""

import json

import pytest

from tenantry.clients.hosted.bootstrap import BootstrapObjects
from tenantry.fleet.plan.hosted.manifests import bootstrap_objects, token_secret
from tests.support import fleets
from tests.support.site import eventually
from tests.support.talos_machines import powered

pytestmark = pytest.mark.engine

_NAMED = {"metadata": {"name": "kubernetes", "namespace": "default"}}
_FILLED = {
    "endpoints": {"apiVersion": "v1", "kind": "Endpoints", "subsets": [{"addresses": [{"ip": "192.0.2.7"}]}]},
    "endpointslices": {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.7"]}],
    },
}


def test_kubernetes_takes_them_and_then_keeps_its_own_address(programs, server_thread, tmp_path):
    objects = [
        *bootstrap_objects(fleets.hosted_cluster(tmp_path / "fleet")),
        token_secret("abcdef.0123456789abcdef"),
    ]
    # No agent is to dial the plan's endpoint.
    for each in (each for each in objects if each["kind"] == "DaemonSet"):
        each["spec"]["template"]["spec"]["nodeSelector"] = {"example.com/nowhere": ""}
    with powered(server_thread, tmp_path) as machine:
        machine.configure_first()
        machine.bootstrap()
        cluster = machine.cluster

        assert machine.api.apply(objects) == []

        for resource, filled in _FILLED.items():
            cluster.apply(filled | _NAMED)
            assert "so it stays" in eventually(lambda resource=resource: refusal_to_empty(cluster, resource))
        drift_is_what_an_apply_would_change(machine, objects)
        a_move_to_machines_takes_the_agents_away(machine)


def drift_is_what_an_apply_would_change(machine, objects):
    with BootstrapObjects(machine.cluster.kubeconfig.read_text()) as api:
        machine.cluster.kubectl("annotate", "-n", "kube-system", "deployment", "coredns", "example.com/a=b")
        assert api.drifted(objects) == []

        machine.cluster.kubectl("scale", "-n", "kube-system", "deployment", "coredns", "--replicas=5")
        machine.cluster.kubectl("delete", "-n", "kube-system", "secret", "bootstrap-token-abcdef")
        assert api.drifted(objects) == [
            "Deployment kube-system/coredns",
            "Secret kube-system/bootstrap-token-abcdef",
        ]

        machine.api.apply(objects)
        assert api.drifted(objects) == []


def a_move_to_machines_takes_the_agents_away(machine):
    for _ in range(2):
        machine.api.delete_hosting_parts()

    left = machine.cluster.kubectl(
        "get", "daemonsets,validatingadmissionpolicies", "-A", "--output=name"
    ).stdout
    assert sorted(left.split()) == ["daemonset.apps/kube-flannel", "daemonset.apps/kube-proxy"]


def refusal_to_empty(cluster, resource):
    emptied = json.dumps({"subsets" if resource == "endpoints" else "endpoints": None})
    patch = "patch", resource, "kubernetes", "--type=merge", "--dry-run=server", "-p", emptied
    done = cluster.kubectl(*patch, expect=None)
    return done.returncode and done.stderr
