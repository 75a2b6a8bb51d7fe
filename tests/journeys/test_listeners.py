"""Where MetalLB serves them, listeners follow their pools and keep their addresses and names."""

import json

import pytest

from tests.support import cloudflare
from tests.support.chaos import Victim
from tests.support.site import eventually

pytestmark = pytest.mark.long

WEB = {"port": 443, "targetPort": 30443, "pools": "edge"}
DNS = {"port": 53, "protocol": "udp", "pools": "cp"}
LISTENERS = {"admin": {"ports": [WEB]}, "public": {"name": "www", "ports": [WEB, DNS]}}
NAME = "www.acme.example.com"


def write(site, edge, *keys):
    listeners = {key: LISTENERS[key] for key in keys}
    site.write_tenant(
        "acme", id=1, ccm=False, loadBalancer=True, pools={"edge": {"count": edge}}, listeners=listeners
    )


def addresses(cluster):
    return {
        each["metadata"]["name"].removeprefix("listener-"): each["status"]["loadBalancer"]["ingress"][0]["ip"]
        for each in cluster.get("services", "-n", "kube-system")
        if each["spec"]["type"] == "LoadBalancer"
    }


def relays(cluster):
    """Returns the name of each of the public listener's pods, by its port and node."""
    return {
        (each["spec"]["containers"][0]["ports"][0]["name"], each["spec"].get("nodeName")): each["metadata"][
            "name"
        ]
        for each in cluster.get("pods", "-n", "kube-system", "-l", "tenantry/listener=public")
    }


@pytest.mark.minutes(5)
def test_a_listener_keeps_its_address_through_a_kill_scaling_a_lost_state_and_a_restore(site):
    with cloudflare.serving() as dns:
        site.env["DNS_CREDENTIAL"] = cloudflare.TOKEN
        with site.editing() as fleet:
            fleet["dnsZones"] = {"example.com": dns.settings()}
        write(site, 1, "admin", "public")
        Victim(site, 1, "acme").kill("create", "creating Release tenantry-listeners")
        site.tenantry("up")
        acme = site.cluster("acme")
        given = addresses(acme)
        assert (
            json.loads(site.exported_state("acme"))["deployment"]["resources"][0]["outputs"]["listeners"]
            == given
        )
        assert dns.lookup(NAME) == [given["public"]] != [given["admin"]]
        assert site.changes("preview", "--refresh") == []

        the_relays_follow_the_pool_while_another_listener_goes(site, acme)
        assert addresses(acme) == {"public": given["public"]}
        assert [each["name"] for each in dns.records.values()].count("admin.acme.example.com") == 0
        a_rebuilt_state_has_the_release_and_the_name(site)
        a_restore_to_before_a_listener_brings_it_back(site, acme, dns)
        assert dns.lookup(NAME) == [given["public"]]

        a_service_and_relays_that_were_deleted_by_hand_come_back(site, acme, dns)
        write(site, 2)
        site.tenantry("up")
        assert (addresses(acme), dns.lookup(NAME)) == ({}, [])


def the_relays_follow_the_pool_while_another_listener_goes(site, acme):
    first = {("tcp-443", "acme-edge-1"), ("udp-53", "acme-cp-1")}
    eventually(lambda: relays(acme).keys() == first)
    before = relays(acme)
    write(site, 2, "public")
    site.tenantry("up")
    eventually(lambda: relays(acme).keys() == {*first, ("tcp-443", "acme-edge-2")})
    assert before.items() < relays(acme).items()


def a_rebuilt_state_has_the_release_and_the_name(site):
    site.tenantry("backup", "acme")
    for path in (site.root / "run/state/.pulumi/stacks/tenantry").glob("acme.json*"):
        path.unlink()
    (result,) = json.loads(site.tenantry("recover", "acme", "--json").stdout)["tenants"]
    assert result["warnings"] == []
    assert site.changes("preview", "--refresh") == []


def a_restore_to_before_a_listener_brings_it_back(site, acme, dns):
    write(site, 2, "admin", "public")
    site.tenantry("up")
    site.tenantry("restore", "acme", "--yes", "--force")
    assert dns.lookup("admin.acme.example.com") == [addresses(acme)["admin"]]


def a_service_and_relays_that_were_deleted_by_hand_come_back(site, acme, dns):
    wanted = {("tcp-443", "acme-edge-1"), ("tcp-443", "acme-edge-2"), ("udp-53", "acme-cp-1")}
    eventually(lambda: relays(acme).keys() == wanted)
    acme.kubectl("delete", "-n", "kube-system", "service/listener-public")
    for each in acme.get("daemonsets", "-n", "kube-system"):
        if (name := each["metadata"]["name"]).startswith("listener-public-tcp"):
            acme.kubectl("delete", "-n", "kube-system", "--cascade=foreground", f"daemonset/{name}")
    assert relays(acme).keys() < wanted
    deleted = [text for _, _, text in site.findings("doctor", "acme", expect=1) if "was deleted" in text]
    assert [text.split()[2] for text in deleted] == ["Service", "DaemonSet"]
    site.tenantry("up", "acme", "--force")
    assert dns.lookup(NAME) == [addresses(acme)["public"]]
    eventually(lambda: relays(acme).keys() == wanted)
