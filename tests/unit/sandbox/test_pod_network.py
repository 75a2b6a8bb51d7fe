"""Where the sandbox's Services lead, and what its NetworkPolicies allow, by Kubernetes' own rules."""

import asyncio

import pytest
from yarl import URL

from tenantry.sandbox.network.interfaces import PodInterface
from tenantry.sandbox.network.pod_network import PodNetwork
from tests.support import lone_container

CLIENT, SERVER, STRANGER = "10.244.0.2", "10.244.0.3", "10.244.0.4"
CLUSTER_IP, BALANCED, OUTSIDE = "10.96.0.20", "127.1.0.140", "127.1.1.10"
APP = {"podSelector": {"matchLabels": {"app": "client"}}}
OTHER = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}}


def network(*policies, endpoints=({"addresses": [SERVER]},), **service_spec):
    made = PodNetwork(policies=list(policies))
    for ip, namespace, app in (
        (CLIENT, "own", "client"),
        (SERVER, "own", "web"),
        (STRANGER, "other", "client"),
    ):
        spec = {"containers": [{"ports": [{"name": "http", "containerPort": 8000}]}]}
        pod = {"metadata": {"namespace": namespace, "labels": {"app": app}}, "spec": spec}
        made.pods[ip] = PodInterface(pod, ip)
    ports = [{"name": "web", "port": 80, "protocol": "TCP"}]
    made.services.all = [
        {
            "metadata": {"namespace": "own", "name": "web"},
            "spec": {"clusterIP": CLUSTER_IP, "ports": ports, **service_spec},
            "status": {"loadBalancer": {"ingress": [{"ip": BALANCED}]}},
        }
    ]
    owner = {"namespace": "own", "labels": {"kubernetes.io/service-name": "web"}}
    made.services.slices = [
        {"metadata": owner, "endpoints": endpoints, "ports": [{"name": "web", "port": 8000}]}
    ]
    return made


def policy(direction, *rules, namespace="own"):
    spec = {"podSelector": {}, "policyTypes": [direction], direction.lower(): rules}
    return {"metadata": {"namespace": namespace}, "spec": spec}


@pytest.mark.parametrize(
    ("peers", "admitted"),
    [
        ([], [CLIENT, STRANGER, OUTSIDE]),
        ([APP], [CLIENT]),
        ([OTHER], [STRANGER]),
        ([APP, OTHER], [CLIENT, STRANGER]),
        ([{**APP, "namespaceSelector": {}}], [CLIENT, STRANGER]),
        ([{"podSelector": {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}}], []),
        ([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.244.0.0/16"]}}], [OUTSIDE]),
    ],
)
def test_an_ingress_rule_admits_only_its_peers(peers, admitted):
    made = network(policy("Ingress", {"from": peers}))

    sources = CLIENT, STRANGER, OUTSIDE
    assert [each for each in sources if made.connects(each, SERVER, "tcp", 8000)] == admitted


@pytest.mark.parametrize(
    ("port", "is_open"),
    [
        ({"port": 8000}, True),
        ({"port": "http"}, True),
        ({"port": 7000, "endPort": 8000}, True),
        ({"port": 80}, False),
        ({"port": "metrics"}, False),
        ({"port": 8000, "protocol": "UDP"}, False),
    ],
)
def test_an_egress_rule_sees_the_pod_and_the_port_that_a_service_leads_to(port, is_open):
    made = network(policy("Egress", {"to": [{"podSelector": {}}], "ports": [{"protocol": "TCP", **port}]}))

    assert [made.connects(CLIENT, each, "tcp", 80) for each in (CLUSTER_IP, BALANCED)] == [is_open] * 2


def test_a_connection_needs_the_consent_of_both_ends():
    closed, opened = policy("Ingress"), policy("Ingress", {})

    assert not network(closed).connects(STRANGER, SERVER, "tcp", 8000)
    assert network(closed, opened).connects(STRANGER, SERVER, "tcp", 8000)
    assert not network(opened, policy("Egress", namespace="other")).connects(STRANGER, SERVER, "tcp", 8000)


def test_source_ranges_guard_only_the_load_balancers_address():
    made = network(loadBalancerSourceRanges=[f"{OUTSIDE}/32"])

    assert [made.connects(each, BALANCED, "tcp", 80) for each in (OUTSIDE, CLIENT)] == [True, False]
    assert made.connects(CLIENT, CLUSTER_IP, "tcp", 80)


def test_a_pod_that_is_ending_gets_connections_only_while_no_other_is_ready():
    def backends(*endpoints):
        services = network(endpoints=endpoints).services
        return services.backends(services.all[0], 80)

    ending = {"addresses": [SERVER], "conditions": {"ready": False, "serving": True}}
    assert backends(ending, {"addresses": [CLIENT]}) == [(CLIENT, 8000)]
    assert backends(ending) == [(SERVER, 8000)]
    assert backends({**ending, "conditions": {"ready": False, "serving": False}}) == []


def test_a_headless_service_names_its_pods():
    endpoints = {"addresses": [SERVER], "hostname": "first"}, {"addresses": [CLIENT]}
    resolve = network(endpoints=endpoints, clusterIP="None").services.resolve

    assert resolve("web.own.svc.cluster.local") == [SERVER, CLIENT]
    assert resolve("first.web.own.svc.cluster.local") == [SERVER]
    assert resolve("second.web.own.svc.cluster.local") == resolve("web.own.svc") == []
    assert network().services.resolve("web.own.svc.cluster.local") == [CLUSTER_IP]


def test_a_simulated_controller_reaches_a_load_balancer_only_by_selecting_the_pod_behind_it(tmp_path):
    def route_with(peer):
        async def policies(namespace):
            return [policy("Egress", {"to": [peer]}, namespace=namespace)]

        controller = lone_container.container(tmp_path, [])
        controller.shared.host.pod_network, controller.shared.host.network_policies = network(), policies
        return asyncio.run(controller.route_to(URL(f"http://{BALANCED}")))

    assert route_with({"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "web"}}}) == BALANCED
    with pytest.raises(ConnectionError, match="i/o timeout"):
        route_with({"ipBlock": {"cidr": f"{BALANCED}/32"}})
