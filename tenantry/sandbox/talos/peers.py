"""Which nodes of a cluster reach each other: on a network that they share, or through KubeSpan."""

from tenantry.sandbox.talos import trustd
from tenantry.sandbox.talos.machine import Machine

_KUBESPAN_PORT = 51820


def control_plane_of(machine: Machine) -> list[Machine]:
    return [each for each in _members(machine) if each.config.is_control_plane]


def at(machine: Machine, address: str, port: int) -> Machine | None:
    """Returns the node of its cluster that the machine gets when it dials this address, if any."""
    peer = next((each for each in _members(machine) if address in each.addresses), None)
    return peer if peer and (_are_meshed(machine, peer) or machine.hardware.reaches(address, port)) else None


def signers_for(worker: Machine) -> list[Machine]:
    """Returns the control-plane nodes behind a load balancer whose trustd the worker finds and reaches.

    Kubernetes tells it each one's node IP, and discovery all their addresses.
    """

    def is_reached(node: Machine) -> bool:
        known = node.addresses if worker.config.at("cluster.discovery.enabled") else [node.node_ip or ""]
        return any(at(worker, address, trustd.PORT) for address in known)

    serving, token = worker.network.api_servers[worker.cluster], worker.config.at("machine.token")
    return [
        node
        for node in control_plane_of(worker)
        if node.is_in_a_cloud and node.address in serving and node.config.at("machine.token") == token
        if is_reached(node)
    ]


def has_pod_network(machine: Machine) -> bool:
    """Says whether the machine's pods would reach those of the control plane."""
    others = [each for each in control_plane_of(machine) if each is not machine]
    if not others or machine.config.is_control_plane:
        return True
    return any(_segment(machine) == _segment(each) or _are_meshed(machine, each) for each in others)


def _members(machine: Machine) -> list[Machine]:
    return [each for each in machine.network.members.values() if each.cluster == machine.cluster]


def _segment(machine: Machine) -> str:
    """Names the network that the machine's node IP is in. A cloud's public address has no neighbours."""
    is_public = machine.is_in_a_cloud and machine.node_ip == machine.address
    return machine.address if is_public else machine.hardware.segment()


def _are_meshed(one: Machine, other: Machine) -> bool:
    """WireGuard needs each to have learnt the other's key, and only one of them to be reachable."""
    service = _kubespan_discovery(one)
    return bool(service and service == _kubespan_discovery(other)) and any(
        sender.hardware.reaches(address, _KUBESPAN_PORT, "udp")
        for sender, receiver in ((one, other), (other, one))
        for address in receiver.addresses
    )


def _kubespan_discovery(machine: Machine) -> str | None:
    """Returns the discovery service through which the machine's KubeSpan finds peers. None is dialled."""
    config = machine.config
    service = config.at("cluster.discovery.registries.service", {})
    is_on = config.at("machine.network.kubespan.enabled") and config.at("cluster.discovery.enabled")
    return service.get("endpoint") if is_on and not service.get("disabled") else None
