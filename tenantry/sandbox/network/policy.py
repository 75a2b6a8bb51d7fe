"""Whether NetworkPolicies let a connection out of one pod, and into another."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from tenantry.sandbox.kubernetes.client import Json


@dataclass(frozen=True)
class Peer:
    """One end of a connection: a pod, or else only an address."""

    address: str
    pod: Json | None = None
    namespace_labels: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Connection:
    source: Peer
    dest: Peer
    port: int
    protocol: str = "TCP"


def allows(policies: Iterable[Json], connection: Connection) -> bool:
    source, dest = connection.source, connection.dest
    return all(
        _allows(list(policies), direction, own.pod, other, connection)
        for direction, own, other in (("Egress", source, dest), ("Ingress", dest, source))
        if own.pod
    )


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    def holds(rule: Json) -> bool:
        key, operator = rule["key"], rule["operator"]
        is_found = labels.get(key) in rule["values"] if operator in ("In", "NotIn") else key in labels
        return is_found == (operator in ("In", "Exists"))

    has_labels = all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())
    return has_labels and all(map(holds, selector.get("matchExpressions", ())))


def port_number(port: int | str, containers: Iterable[Json]) -> int | None:
    """Returns a port's number, which for a named one is the containers' to say."""
    declared = (each for container in containers for each in container.get("ports", ()))
    named = (each["containerPort"] for each in declared if each.get("name") == port)
    return port if isinstance(port, int) else next(named, None)


def _allows(policies: list[Json], direction: str, own: Json, other: Peer, connection: Connection) -> bool:
    namespace, side = own["metadata"]["namespace"], "to" if direction == "Egress" else "from"
    specs = [
        each["spec"]
        for each in policies
        if each["metadata"]["namespace"] == namespace and direction in each["spec"]["policyTypes"]
        if selects(each["spec"].get("podSelector", {}), own["metadata"].get("labels", {}))
    ]
    return not specs or any(
        (not rule.get("ports") or any(_has_port(each, connection) for each in rule["ports"]))
        and (not rule.get(side) or any(_has_peer(each, other, namespace) for each in rule[side]))
        for spec in specs
        for rule in spec.get(direction.lower(), ())
    )


def _has_port(entry: Json, connection: Connection) -> bool:
    pod = connection.dest.pod
    first = port_number(entry.get("port", connection.port), pod["spec"]["containers"] if pod else ())
    is_within = first is not None and first <= connection.port <= entry.get("endPort", first)
    return is_within and entry["protocol"] == connection.protocol


def _has_peer(entry: Json, peer: Peer, own_namespace: str) -> bool:
    if block := entry.get("ipBlock"):
        ranges = block["cidr"], *block.get("except", ())
        inside = [ip_address(peer.address) in ip_network(each, strict=False) for each in ranges]
        return inside[0] and not any(inside[1:])
    if peer.pod is None:
        return False
    metadata = peer.pod["metadata"]
    is_in_namespace = (
        selects(entry["namespaceSelector"], peer.namespace_labels or {})
        if "namespaceSelector" in entry
        else metadata["namespace"] == own_namespace
    )
    return is_in_namespace and selects(entry.get("podSelector", {}), metadata.get("labels", {}))
