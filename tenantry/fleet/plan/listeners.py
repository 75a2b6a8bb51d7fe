"""The objects that serve a tenant's listeners on a site without load balancers of its own.

Each listener is a MetalLB Service, whose endpoints are a relay pod for each port on each node of its pools.
The nodes' own addresses would not do as endpoints. A packet is translated only once on a node, so the one
that announces the address could not reach its own NodePort or hostPort. Nor would a dead node be taken out.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.plan.manifests import Manifest
from tenantry.fleet.schema.listeners import Listener, ListenerPort
from tenantry.fleet.tenant import Tenant

RELEASE_NAME = "tenantry-listeners"
RELAY_IMAGE = "docker.io/library/nginx:1.28.0-alpine"

_LISTENER_LABEL, _RELAY_LABEL = "tenantry/listener", "tenantry/relay"
# Inside the relay's pod, where no privilege is needed to bind it.
_RELAY_PORT = 8000
_NGINX_USER = 101
# How long a connection, or a UDP client, may be silent.
_IDLE = {"tcp": "24h", "udp": "1m"}


def are_in_cluster(tenant: Tenant[Any]) -> bool:
    """Says whether the tenant has listeners that MetalLB serves."""
    return bool(tenant.spec.listeners) and not tenant.site.has_load_balancers


def service_name(listener: str) -> str:
    return f"listener-{listener}"


def address_of(service: Manifest, cluster: ClusterPlan) -> str:
    """Returns a live Service's address, or an empty one.

    One outside the tenant's range does not count: it is about to be replaced, or the tenant's admin wrote it
    to point a name in the operator's zone elsewhere.
    """
    first, last = cluster.load_balancers
    for ingress in service.get("status", {}).get("loadBalancer", {}).get("ingress") or ():
        if (address := address_in(ingress.get("ip"))) and first <= address <= last:
            return str(address)
    return ""


def objects(cluster: ClusterPlan) -> Iterator[Manifest]:
    for key, listener in cluster.tenant.spec.listeners.items():
        yield _service(key, listener)
        for port in listener.ports:
            if nodes := sorted(each.name for each in cluster.machines if each.pool in port.pools):
                yield _relays(key, port, nodes)


def possible_objects(tenant: Tenant[Any]) -> Iterator[dict[str, Any]]:
    """Yields the kind and name of each object, also of the relays for pools that have no node."""
    for key, listener in tenant.spec.listeners.items():
        for each in (_service(key, listener), *(_relays(key, port, []) for port in listener.ports)):
            yield {field: each[field] for field in ("apiVersion", "kind", "metadata")}


def _port_name(port: ListenerPort) -> str:
    return f"{port.protocol}-{port.port}"


def _service(key: str, listener: Listener) -> Manifest:
    # A target that is a name leads only to the pods that have it, so each port keeps to its own pools.
    ports = [
        {
            "name": _port_name(each),
            "protocol": each.protocol.upper(),
            "port": each.port,
            "targetPort": _port_name(each),
        }
        for each in listener.ports
    ]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": service_name(key)},
        "spec": {
            "type": "LoadBalancer",
            # One that was picked at random could be the very port that a listener leads to.
            "allocateLoadBalancerNodePorts": False,
            "selector": {_LISTENER_LABEL: key},
            "ports": ports,
        },
    }


def _relays(key: str, port: ListenerPort, nodes: list[str]) -> Manifest:
    """Returns one port's DaemonSet. Other nodes restart no pod, and any other change makes a new one."""
    pod = _relay_pod(port)
    revision = hashlib.sha256(json.dumps(pod, sort_keys=True).encode()).hexdigest()[:8]
    labels = {_LISTENER_LABEL: key, _RELAY_LABEL: f"{_port_name(port)}-{revision}"}
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [one]}]} for one in nodes]
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": f"{service_name(key)}-{labels[_RELAY_LABEL]}"},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "OnDelete"},
            "template": {
                "metadata": {"labels": labels},
                "spec": pod | {"affinity": {"nodeAffinity": affinity}},
            },
        },
    }


def _relay_pod(port: ListenerPort) -> dict[str, Any]:
    container = {
        "name": "relay",
        "image": RELAY_IMAGE,
        "command": [
            *("sh", "-c"),
            'echo "$CONFIG" > /tmp/nginx.conf && exec nginx -e stderr -c /tmp/nginx.conf',
        ],
        "env": [
            {"name": "NODE_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
            {"name": "CONFIG", "value": _nginx_config(port)},
        ],
        "ports": [
            {"name": _port_name(port), "protocol": port.protocol.upper(), "containerPort": _RELAY_PORT}
        ],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        "securityContext": {
            "runAsUser": _NGINX_USER,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if port.protocol == "tcp":
        container["readinessProbe"] = {
            "exec": {"command": ["sh", "-c", f'nc -z -w 2 "$NODE_IP" {port.node_port}']},
            "periodSeconds": 5,
            "timeoutSeconds": 3,
            "failureThreshold": 2,
        }
    return {
        "automountServiceAccountToken": False,
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    }


def _nginx_config(port: ListenerPort) -> str:
    """The kubelet fills in `$(NODE_IP)`."""
    listen = f"{_RELAY_PORT} udp" if port.protocol == "udp" else f"{_RELAY_PORT} so_keepalive=on"
    return (
        "daemon off; pid /tmp/nginx.pid; error_log stderr; worker_rlimit_nofile 32768; "
        "events { worker_connections 16384; } "
        f"stream {{ server {{ listen {listen}; proxy_pass $(NODE_IP):{port.node_port}; "
        f"proxy_timeout {_IDLE[port.protocol]}; proxy_half_close on; }} }}"
    )
