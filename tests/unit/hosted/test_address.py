"""How a hosted control plane's address gets into a plan."""

from dataclasses import replace

import pytest

from tenantry.clients.hosted.endpoint import with_hosted_address
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.plan.cluster import UNALLOCATED
from tests.support import fleets
from tests.support.json_server import serving
from tests.unit.clients.test_plain_objects import kubeconfig

NAMESPACE = "/api/v1/namespaces/hosted-acme"
SERVICE = f"{NAMESPACE}/services/endpoint"
KINDS = [
    {"name": "services", "kind": "Service", "namespaced": True},
    {"name": "namespaces", "kind": "Namespace"},
]


def planned(tmp_path, monkeypatch, status, service, annotations=None):
    def answer(method, url, *_):
        if url.path == SERVICE:
            return status, service
        if url.path == NAMESPACE:
            return 200, {"metadata": {"annotations": annotations}}
        return 200, {"resources": KINDS}

    made = fleets.plan(fleets.tenant(tmp_path / "machines"))
    acme = fleets.hosted_tenant(tmp_path / "hosted", ccm=False)
    made = replace(made, cluster=replace(made.cluster, tenant=acme, api_address=UNALLOCATED))
    with serving(answer) as server:
        monkeypatch.setenv("MANAGEMENT_KUBECONFIG", kubeconfig(server))
        return with_hosted_address(made).cluster


def test_the_plan_gets_the_services_address_and_the_serial_does_not(tmp_path, monkeypatch):
    ingress = [{"hostname": "lb.example.com"}, {"ip": "2001:db8::7"}, {"ip": "127.0.0.7"}]

    plan = planned(tmp_path, monkeypatch, 200, {"status": {"loadBalancer": {"ingress": ingress}}})

    assert plan.endpoint == "https://127.0.0.7:6443"
    assert plan.without_given_addresses().api_address == UNALLOCATED
    assert plan.without_given_addresses().machines == plan.machines


def test_a_management_cluster_that_fails_is_not_taken_for_one_without_the_service(tmp_path, monkeypatch):
    with pytest.raises(TemporaryError, match="etcd is down"):
        planned(tmp_path, monkeypatch, 500, {"kind": "Status", "code": 500, "message": "etcd is down"})


def test_the_address_on_record_counts_while_the_service_has_another(tmp_path, monkeypatch):
    service = {"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.8"}]}}}

    plan = planned(tmp_path, monkeypatch, 200, service, {"tenantry/address": "127.0.0.7"})

    assert plan.endpoint == "https://127.0.0.7:6443"
