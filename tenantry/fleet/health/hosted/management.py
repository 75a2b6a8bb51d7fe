"""Judges whether a management cluster has the storage, the nodes and the load balancer that hosting takes."""

from collections.abc import Sequence
from typing import Any

from tenantry.fleet.findings import Finding, failed, ok, unverified, warning
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.plan.hosted.names import SERVICE, hosting_namespace
from tenantry.fleet.schema.hosting import Hosting
from tenantry.fleet.suggestions import suggestion

Json = dict[str, Any]

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def storage_finding(hosting: Hosting, classes: Sequence[Json]) -> Finding:
    metadata = {each["metadata"]["name"]: each["metadata"] for each in classes}
    defaults = (
        name for name, each in metadata.items() if each.get("annotations", {}).get(_DEFAULT_CLASS) == "true"
    )
    name = hosting.storage_class or next(defaults, "")
    if name in metadata:
        return ok("hosted-storage", f"the management cluster has the storage class {name}")
    lack = f"no storage class {name}" if name else "no default storage class"
    remedy = f"set `management.hosting.storageClass`; {suggestion(name, metadata)}"
    return failed("hosted-storage", f"the management cluster has {lack} for etcd. Add it, or {remedy}")


def nodes_finding(hosting: Hosting, count: int, nodes: Sequence[Json]) -> Finding:
    usable = sum(_takes_pods(hosting, each) for each in nodes)
    remedy = "check `nodeSelector` and `tolerations` under `management.hosting`"
    if not usable:
        return failed("hosted-nodes", f"no Ready node of the management cluster takes its pods; {remedy}")
    if usable < count:
        problem = f"its {count} replicas share {usable} of the management cluster's nodes"
        return warning("hosted-nodes", f"{problem}, so one failure can stop its API; add nodes, or {remedy}")
    return ok("hosted-nodes", f"the management cluster has nodes for its pods ({usable})")


def _takes_pods(hosting: Hosting, node: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in node.get("status", {}).get("conditions", ())}
    tolerated = {(each.key, each.effect) for each in hosting.tolerations}
    taints = {(each["key"], each["effect"]) for each in node["spec"].get("taints", ())}
    return (
        conditions.get("Ready") == "True"
        and not node["spec"].get("unschedulable")
        and hosting.node_selector.items() <= node["metadata"].get("labels", {}).items()
        and all(effect == "PreferNoSchedule" for _, effect in taints - tolerated)
    )


def load_balancer_finding(hosting: Hosting, tenant: str, services: Sequence[Json]) -> Finding:
    """Only a Service that has an address shows that there is a load balancer."""
    wanted = ("LoadBalancer", hosting.service.load_balancer_class)
    addresses = {
        f"{each['metadata']['namespace']}/{each['metadata']['name']}": _addresses_of(each)
        for each in services
        if (each["spec"].get("type"), each["spec"].get("loadBalancerClass")) == wanted
    }
    own = f"{hosting_namespace(tenant)}/{SERVICE}"
    if addresses.get(own):
        return ok("hosted-endpoint", f"its endpoint has the address {addresses[own][0]}")
    if own in addresses:
        return failed(
            "hosted-endpoint",
            f"Service {own} has no IPv4 address; check that the management cluster's load balancer runs, "
            "has a free one, and serves `management.hosting.service`",
        )
    if any(addresses.values()):
        return ok("hosted-endpoint", "the management cluster's load balancer gives IPv4 addresses")
    return unverified(
        "not-checked", "whether the management cluster has a load balancer: no Service has one yet"
    )


def _addresses_of(service: Json) -> list[str]:
    entries = service.get("status", {}).get("loadBalancer", {}).get("ingress") or ()
    return [str(address) for each in entries if (address := address_in(each.get("ip")))]
