from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.plan.hosted.manifests import bootstrap_objects
from tests.support import fleets

ALWAYS = {"konnectivity-agent", "coredns"}


def by_name(plan, *kinds):
    return {each["metadata"]["name"]: each for each in bootstrap_objects(plan) if each["kind"] in kinds}


def first_containers(plan):
    workloads = by_name(plan, "DaemonSet", "Deployment")
    return {name: each["spec"]["template"]["spec"]["containers"][0] for name, each in workloads.items()}


@pytest.mark.parametrize(
    ("cni", "others"),
    [("flannel", {"kube-proxy", "kube-flannel"}), ("none", {"kube-proxy"}), ("cilium", set())],
)
def test_the_network_plugin_decides_what_runs(tmp_path, cni, others):
    assert first_containers(fleets.hosted_cluster(tmp_path, cni=cni)).keys() == ALWAYS | others


def test_they_follow_the_tenants_version_ranges_and_endpoint(tmp_path):
    plan = fleets.hosted_cluster(
        tmp_path, kubernetes="1.33.4", podSubnet="10.200.0.0/16", serviceSubnet="10.201.0.0/20"
    )
    containers, settings = first_containers(plan), by_name(plan, "ConfigMap")

    assert containers["kube-proxy"]["image"].endswith(":v1.33.4")
    assert "--cluster-cidr=10.200.0.0/16" in containers["kube-proxy"]["command"]
    assert '"Network": "10.200.0.0/16"' in settings["kube-flannel-cfg"]["data"]["net-conf.json"]
    assert by_name(plan, "Service")["kube-dns"]["spec"]["clusterIP"] == "10.201.0.10"
    assert f"server: {plan.endpoint}\n" in settings["kubeconfig-in-cluster"]["data"]["kubeconfig"]
    assert f"--proxy-server-host={plan.api_address}" in containers["konnectivity-agent"]["command"]


@pytest.mark.parametrize("is_behind_nat", [False, True])
def test_pods_keep_to_the_private_link_of_a_node_that_has_a_public_one(tmp_path, is_behind_nat):
    plan = fleets.hosted_cluster(tmp_path, pools={"web": {}})
    private = {"private_address": IPv4Address("10.0.0.5"), "is_behind_nat": is_behind_nat}
    containers = first_containers(replace(plan, machines=(replace(plan.machines[0], **private),)))

    assert (f"--iface-can-reach={plan.subnet[1]}" in containers["kube-flannel"]["args"]) != is_behind_nat
    assert ("--nodeport-addresses=0.0.0.0/0" in containers["kube-proxy"]["command"]) != is_behind_nat


def test_the_agents_of_any_number_of_nodes_stop_within_a_minute_in_all(tmp_path):
    spec = by_name(fleets.hosted_cluster(tmp_path), "DaemonSet")["konnectivity-agent"]["spec"]

    rounds = 100 / int(spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"].removesuffix("%"))

    assert 1 < rounds <= 60 / spec["template"]["spec"]["terminationGracePeriodSeconds"]


def test_coredns_keeps_within_its_memory_and_names_the_ports_of_its_service(tmp_path):
    plan = fleets.hosted_cluster(tmp_path)
    container, service = first_containers(plan)["coredns"], by_name(plan, "Service")["kube-dns"]

    (target,) = (each["value"] for each in container["env"] if each["name"] == "GOMEMLIMIT")
    limit = container["resources"]["limits"]["memory"]

    assert int(target.removesuffix("MiB")) < int(limit.removesuffix("Mi"))
    assert "max_concurrent" in by_name(plan, "ConfigMap")["coredns"]["data"]["Corefile"]
    assert [(each["name"], each["containerPort"], each["protocol"]) for each in container["ports"]] == [
        (each["name"], each["port"], each["protocol"]) for each in service["spec"]["ports"]
    ]
