"""The life of one small tenant on Hetzner: up, no-change preview, scale, kill and resume, destroy."""

import json

import pytest
import yaml

from tests.support.chaos import Victim
from tests.support.site import eventually, taint_keys


@pytest.mark.minutes(2)
def test_a_tenant_is_made_scaled_resumed_after_a_kill_and_destroyed(hetzner):
    site, acme = hetzner, Victim(hetzner, 1, "acme")
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    acme.tenantry("up")
    cluster = site.cluster("acme")
    the_api_is_behind_a_load_balancer(site, cluster)
    the_ccm_initialised_every_node(site, cluster)
    no_token_entered_the_tenant(site, cluster)
    a_control_plane_node_forwards_calls_to_a_worker(site)
    volume = a_claim_becomes_a_volume_of_the_server(site, cluster)
    with site.no_writes():
        assert site.changes("preview", "--refresh") == []

    a_killed_scale_out_is_resumed(site, acme, cluster)
    scaling_in_removes_the_server_its_address_and_its_node(site, acme, cluster)

    assert volume in acme.tenantry("destroy", "--yes").stdout
    assert site.leftovers(1) == {}
    assert list(site.listed(1, "volumes")) == [volume]
    eventually(lambda: "tenantry-acme " not in site.management.kubectl("get", "namespaces").stdout)
    acme.assert_nothing_runs()
    assert {each["project"] for each in site.requests()} == {"1"}


def the_api_is_behind_a_load_balancer(site, cluster):
    (balancer,) = site.listed("acme", "load_balancers").values()
    (entry,) = yaml.safe_load(cluster.kubeconfig.read_text())["clusters"]
    assert entry["cluster"]["server"] == f"https://{balancer['public_net']['ipv4']['ip']}:6443"


def the_ccm_initialised_every_node(site, cluster):
    servers, nodes = site.servers("acme"), cluster.nodes()
    assert nodes.keys() == servers.keys() == {"acme-cp-1", "acme-general-1"}
    for name, node in nodes.items():
        addresses = {each["type"]: each["address"] for each in node["status"]["addresses"]}
        assert addresses["InternalIP"] == servers[name]["private_net"][0]["ip"]
        assert node["spec"]["providerID"] == f"hcloud://{servers[name]['id']}"
        assert "node.cloudprovider.kubernetes.io/uninitialized" not in taint_keys(node)


def no_token_entered_the_tenant(site, cluster):
    inside = json.dumps(cluster.get("pods,configmaps,daemonsets", "--all-namespaces"))
    decoded = '{{range .items}}{{range .data}}{{. | base64decode}}{{"\\n"}}{{end}}{{end}}'
    inside += cluster.kubectl("get", "secrets", "--all-namespaces", f"--output=go-template={decoded}").stdout
    assert site.token("acme") not in inside + site.exported_state("acme") + "".join(site.transcript)


def a_control_plane_node_forwards_calls_to_a_worker(site):
    worker = site.servers("acme")["acme-general-1"]["private_net"][0]["ip"]
    endpoint = site.public_address("acme", "acme-cp-1")
    answer = site.talosctl("acme", endpoint, "read", "/proc/sys/kernel/hostname", node=worker)
    assert answer.stdout == "acme-general-1\n"


def a_claim_becomes_a_volume_of_the_server(site, cluster):
    name = cluster.run_pod_with_volume("data", "acme-general-1")["metadata"]["name"]
    assert site.listed("acme", "volumes")[name]["server"] == site.servers("acme")["acme-general-1"]["id"]
    return name


def a_killed_scale_out_is_resumed(site, acme, cluster):
    before = {name: server["id"] for name, server in site.servers("acme").items()}
    site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
    acme.kill(
        "update",
        "acme-general-2",
        once=lambda: "acme-general-2" in site.servers("acme"),
        with_its_watcher=True,
    )
    assert "lifting the lock of a run that is dead" in acme.tenantry("up").stderr
    after = {name: server["id"] for name, server in site.servers("acme").items()}
    assert before.items() < after.items()
    assert after.keys() == cluster.nodes().keys() == {*before, "acme-general-2"}
    assert not json.loads(site.exported_state("acme"))["deployment"].get("pending_operations")


def scaling_in_removes_the_server_its_address_and_its_node(site, acme, cluster):
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    acme.tenantry("up")
    assert site.servers("acme").keys() == cluster.nodes().keys() == {"acme-cp-1", "acme-general-1"}
    assert len(site.listed("acme", "primary_ips")) == 2
