"""Which address a simulated node takes, and which nodes of its cluster it reaches."""

from pathlib import Path

import pytest
import yaml

from tenantry.sandbox.kubernetes.host import Hardware
from tenantry.sandbox.talos import peers
from tenantry.sandbox.talos.config import MachineConfig
from tenantry.sandbox.talos.machine import Machine, Network

DISCOVERY = {"enabled": True, "registries": {"service": {"endpoint": "https://127.0.0.1:3000"}}}


def plugged_in(
    network, number, *, role="worker", private="", machine=(), cluster=(), more=(), ports=(51820,)
):
    hardware = Hardware(
        *(f"127.0.64.{number}", "", "", 2, 2**32, set, lambda *connection: connection[-1] in ports),
        private_address=lambda: private,
        segment=lambda: "network-1",
    )
    node = Machine(hardware, "node", "v1.12.6", "", "hcloud", Path(), Path(), network)
    document = {"machine": {"type": role, **dict(machine)}, "cluster": {"id": "c", **dict(cluster)}}
    node.apply(MachineConfig(yaml.safe_dump_all([document, *more])))
    network.members[node.address] = node
    return node


@pytest.mark.parametrize(
    ("subnets", "chosen"),
    [
        (["127.0.128.0/17"], "127.0.128.1"),
        (["127.0.64.1/32"], "127.0.64.1"),
        (["127.0.0.0/8", "!127.0.128.0/17"], "127.0.64.1"),
        (["127.1.0.0/16"], None),
    ],
)
def test_the_kubelet_and_etcd_choose_by_their_config(subnets, chosen):
    node = plugged_in(
        Network(),
        1,
        private="127.0.128.1",
        machine={"kubelet": {"nodeIP": {"validSubnets": subnets}}},
        cluster={"etcd": {"advertisedSubnets": subnets}},
    )
    assert (node.node_ip, node.etcd_address) == (chosen, chosen)


def test_a_link_document_ends_the_private_links_lease():
    node = plugged_in(Network(), 1, private="127.0.128.1", more=[{"kind": "LinkConfig", "name": "eth0"}])
    assert node.addresses == ["127.0.64.1"]


@pytest.mark.parametrize(
    ("private", "kubespan", "discovery", "ports", "is_connected"),
    [
        ("127.0.128.2", False, {}, (), True),
        ("", True, DISCOVERY, (51820,), True),
        ("", False, DISCOVERY, (51820,), False),
        ("", True, {"enabled": True}, (51820,), False),
        ("", True, DISCOVERY, (), False),
    ],
    ids=["one network", "mesh", "no KubeSpan", "no discovery service", "firewall"],
)
def test_pods_need_one_network_or_a_whole_mesh(private, kubespan, discovery, ports, is_connected):
    network = Network()
    config = {
        "machine": {"network": {"kubespan": {"enabled": kubespan}}},
        "cluster": {"discovery": discovery},
    }
    plugged_in(network, 1, role="controlplane", private="127.0.128.1", ports=ports, **config)
    assert (
        peers.has_pod_network(plugged_in(network, 2, private=private, ports=ports, **config)) == is_connected
    )


def test_the_same_private_address_in_another_cluster_is_not_reached():
    network = Network()
    node = plugged_in(network, 1, ports=(50000,))
    plugged_in(network, 2, private="127.0.128.2", cluster={"id": "other"})
    assert peers.at(node, "127.0.128.2", 50000) is None
    own = plugged_in(network, 3, private="127.0.128.2")
    assert peers.at(node, "127.0.128.2", 50000) is own
