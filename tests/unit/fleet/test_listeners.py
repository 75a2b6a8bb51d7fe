"""What `listeners` may say, and the objects that serve them where MetalLB does."""

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.plan import installations, listeners
from tenantry.fleet.plan.prerequisites import outside_services
from tests.support import fleets

WEB = {"port": 443, "targetPort": 30443, "pools": "edge"}
DNS = {"port": 53, "protocol": "udp", "pools": ["edge", "cp"]}


def tenant(folder, ports=(WEB, DNS), edge=2, **fields):
    usual = {"loadBalancer": True, "listeners": {"public": {"ports": list(ports)}}}
    return fleets.tenant(folder, **usual | {"pools": {"edge": {"count": edge}, "batch": {}}} | fields)


def objects(acme):
    (release,) = installations.listener_installations(fleets.plan(acme).cluster)
    return release.manifests


def nodes_of(relays):
    affinity = relays["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return [name for term in terms for name in term["matchFields"][0]["values"]]


def container_of(relays):
    return relays["spec"]["template"]["spec"]["containers"][0]


def test_each_port_of_the_service_leads_to_relays_on_its_own_pools(tmp_path):
    service, *relays = objects(tenant(tmp_path))
    by_port = {container_of(each)["ports"][0]["name"]: each for each in relays}
    reached = {
        (each["protocol"], each["port"]): nodes_of(by_port[each["targetPort"]])
        for each in service["spec"]["ports"]
    }
    assert reached == {
        ("TCP", 443): ["acme-edge-1", "acme-edge-2"],
        ("UDP", 53): ["acme-cp-1", "acme-edge-1", "acme-edge-2"],
    }
    for each in relays:
        assert service["spec"]["selector"].items() <= each["spec"]["template"]["metadata"]["labels"].items()
    web, dns = map(container_of, relays)
    assert "proxy_pass $(NODE_IP):30443;" in web["env"][1]["value"]
    assert web["readinessProbe"]["exec"]["command"][-1].endswith(" 30443")
    assert "listen 8000 udp; proxy_pass $(NODE_IP):53;" in dns["env"][1]["value"]
    assert "readinessProbe" not in dns


def test_scaling_keeps_the_relays_and_another_target_replaces_them(tmp_path):
    before, scaled, moved = (
        objects(tenant(tmp_path, [port], edge))[1]
        for port, edge in ((WEB, 2), (WEB, 3), (WEB | {"targetPort": 443}, 2))
    )
    assert nodes_of(scaled) == [*nodes_of(before), "acme-edge-3"]
    assert scaled["metadata"] == before["metadata"] != moved["metadata"]


def test_a_listener_whose_pool_is_empty_keeps_its_service_and_so_its_address(tmp_path):
    assert [each["kind"] for each in objects(tenant(tmp_path, [WEB], edge=0))] == ["Service"]


def test_only_a_tenant_with_listeners_has_their_release(tmp_path):
    def names(acme):
        return {each.name for each in installations.all_installations(fleets.plan(acme).cluster)}

    assert names(tenant(tmp_path)) - names(tenant(tmp_path, listeners={})) == {"tenantry-listeners"}


def test_the_relays_registry_is_among_what_the_nodes_need(tmp_path):
    assert "docker.io" in str(list(outside_services(tenant(tmp_path), "")))


def test_only_an_address_of_the_tenants_range_counts(tmp_path):
    cluster = fleets.plan(tenant(tmp_path)).cluster
    first, last = cluster.load_balancers

    def address(*ingress):
        return listeners.address_of({"status": {"loadBalancer": {"ingress": list(ingress)}}}, cluster)

    assert address({"hostname": "example.com"}, {"ip": "::1"}, {"ip": str(last)}) == str(last)
    assert address({"ip": str(first - 1)}) == address() == listeners.address_of({}, cluster) == ""


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ports": [WEB | {"pools": "egde"}]}, "there is no pool egde; choose from cp, batch, edge"),
        ({"ports": [WEB, WEB | {"pools": "cp"}]}, "has tcp port 443 already"),
        ({"ports": [WEB | {"proxyProtocol": True}]}, "has no PROXY protocol"),
        ({"loadBalancer": False}, "remove `loadBalancer: false`"),
        ({"listeners": {"api": {"ports": [WEB]}}}, "api is the name of the Kubernetes API"),
        (
            {"listeners": {"www": {"ports": [WEB]}, "shop": {"name": "www", "ports": [WEB]}}},
            "www is the name of listener www",
        ),
    ],
)
def test_a_faulty_listener_is_named(tmp_path, fields, words):
    with pytest.raises(FileError, match=rf"acme.yaml:\d+: listeners.*{words}"):
        tenant(tmp_path, **fields)


def test_one_number_may_be_a_tcp_and_a_udp_port(tmp_path):
    service, *_ = objects(tenant(tmp_path, [DNS, DNS | {"protocol": "TCP"}]))
    assert [each["name"] for each in service["spec"]["ports"]] == ["udp-53", "tcp-53"]


def test_the_range_must_have_an_address_for_each(tmp_path):
    first, _ = fleets.plan(tenant(tmp_path)).cluster.load_balancers
    site = {"tenants": {"acme": {"network": {"loadBalancers": f"{first}-{first + 1}"}}}}
    tenant(tmp_path, site=site, listeners={key: {"ports": [WEB]} for key in "ab"})
    with pytest.raises(FileError, match="3 listeners need an address each"):
        tenant(tmp_path, site=site, listeners={key: {"ports": [WEB]} for key in "abc"})


@pytest.mark.parametrize(
    ("rule", "passes"),
    [
        ({}, True),
        ({"protocol": "udp"}, True),
        ({"protocol": "udp", "ports": "50-60"}, True),
        ({"protocol": "udp", "ports": 54}, False),
        ({"protocol": "tcp"}, False),
        ({"ports": 53}, False),
    ],
)
def test_a_port_must_pass_the_tenants_firewall(tmp_path, rule, passes):
    firewall = {"ingress": [{"cidr": "198.51.100.0/24", **rule}]}
    if passes:
        assert tenant(tmp_path, [DNS], firewall=firewall).spec.listeners
    else:
        with pytest.raises(FileError, match="protocol: udp, ports: 53"):
            tenant(tmp_path, [DNS], firewall=firewall)
