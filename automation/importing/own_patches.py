"""Works out the patches that keep what a hand-made config has of its own. Nothing here does I/O.

They are its differences from talosctl's plain config. So they also keep the defaults of the config contract
that it was made with, and leave room for what the fleet gives every tenant.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any
from urllib.parse import urlsplit

from tenantry.automation.importing.configs import Config
from tenantry.automation.importing.hand_made import HandMadeNode
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.machine_config import RESERVED_KINDS
from tenantry.fleet.schema.tenant_file import Patch

_EXCLUDED_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
# A field of the tenant's file, or Tenantry itself, sets these.
_NOT_PATCHED = (
    *("machine.type", "machine.network.hostname", "machine.install.image", "machine.kubelet.nodeIP"),
    *("cluster.controlPlane.endpoint", "cluster.etcd.advertisedSubnets", "cluster.etcd.subnet"),
    *("cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters"),
    *("cluster.network.podSubnets", "cluster.network.serviceSubnets"),
    *("cluster.network.cni.name", "cluster.network.cni.urls"),
    # Talos refuses it beside the document that gives a node its host name.
    "machine.features.stableHostname",
)
# Talos does not merge these mappings.
_REPLACED_WHOLE = ("auditPolicy",)
_DELETE = {"$patch": "delete"}
_SELECTORS = {"interface", "deviceSelector"}
_DOCUMENT_KEYS = {"apiVersion", "kind", "name"}


def is_schedulable(config: Config) -> bool:
    return any(config.at(f"cluster.allowSchedulingOn{name}") for name in ("ControlPlanes", "Masters"))


def own_patches(node: HandMadeNode, plain: Config, plan: ClusterPlan) -> list[Patch]:
    """Returns what to delete from the `plain` config, what to set in it, and the node's other documents."""
    own, base = deepcopy(node.config.main), deepcopy(plain.main)
    documents = [
        deepcopy(each) for (kind, _), each in node.config.others.items() if kind not in RESERVED_KINDS
    ]
    if node.is_control_plane:
        _keep_former_endpoint(own, plan)
        # Talos applies a custom network plugin just as it does any other manifest.
        if urls := node.config.at("cluster.network.cni.urls"):
            own["cluster"]["extraManifests"] = [*urls, *own["cluster"].get("extraManifests", ())]
        if is_schedulable(node.config):  # Tenantry has deleted it already
            base["machine"]["nodeLabels"].pop(_EXCLUDED_FROM_LOAD_BALANCERS)
    for path in _NOT_PATCHED:
        _remove(own, path.split("."))
        _remove(base, path.split("."))
    network = own["machine"].get("network") or {}
    network["interfaces"] = list(_own_links(network.get("interfaces") or [], node, plan))
    deleted, added = _difference(base, own)
    return list(filter(None, [deleted, added, *_own_links(documents, node, plan)]))


def has_static_address(node: HandMadeNode, plan: ClusterPlan) -> bool:
    """Says whether its config has just the address and the route that Tenantry would give it."""
    links = [*(node.config.at("machine.network.interfaces") or ()), *node.config.others.values()]
    return any(_without_addressing(each, node, plan) is not None for each in links)


def _keep_former_endpoint(own: Patch, plan: ClusterPlan) -> None:
    """The nodes move to the VIP. Kubeconfigs and service accounts' tokens still name the former endpoint."""
    endpoint = own["cluster"]["controlPlane"]["endpoint"]
    server = own["cluster"].setdefault("apiServer", {})
    names = [*(server.get("certSANs") or ()), urlsplit(endpoint).hostname]
    server["certSANs"] = [each for each in dict.fromkeys(names) if each != str(plan.api_address)]
    if endpoint != plan.endpoint:
        flags = dict.fromkeys(["service-account-issuer", "api-audiences"], endpoint)
        server["extraArgs"] = flags | (server.get("extraArgs") or {})


def _own_links(entries: list[Patch], node: HandMadeNode, plan: ClusterPlan) -> Iterator[Patch]:
    """Yields these interfaces or documents, without the VIP and the address that Tenantry writes."""
    for entry in entries:
        if (entry.get("kind"), entry.get("name")) == ("Layer2VIPConfig", str(plan.api_address)):
            continue
        rest = {
            key: value
            for key, value in entry.items()
            if (key, value) != ("vip", {"ip": str(plan.api_address)})
        }
        if (bare := _without_addressing(rest, node, plan)) is None:
            yield rest
        elif bare.keys() - _SELECTORS - _DOCUMENT_KEYS:
            yield bare


def _without_addressing(entry: Patch, node: HandMadeNode, plan: ClusterPlan) -> Patch | None:
    """Returns an interface or a LinkConfig without the node's address and default route, if it has both."""
    link = plan.machines[0].link
    if not (link and link.gateway) or entry.get("kind") not in (None, "LinkConfig"):
        return None
    address = f"{node.address}/{plan.subnet.prefixlen}"
    addresses, routes = entry.get("addresses") or [], entry.get("routes") or []
    rest = {
        "addresses": [each for each in addresses if each not in (address, {"address": address})],
        "routes": [
            each
            for each in routes
            if each.get("gateway") != str(link.gateway)
            or (each.get("network") or each.get("destination")) not in (None, "0.0.0.0/0")
        ],
    }
    if rest["addresses"] == addresses or rest["routes"] == routes:
        return None
    return {key: value for key, value in (entry | rest).items() if value}


def _remove(config: Any, path: list[str]) -> None:
    for key in path[:-1]:
        config = config.get(key) or {}
    config.pop(path[-1], None)


def _difference(base: Patch, own: Patch) -> tuple[Patch, Patch]:
    """Returns two patches that make `own` of `base`. A list is deleted first, since Talos would append."""
    deleted: Patch = {}
    added: Patch = {}
    for key in {**own, **base}:
        old, new = (None if each.get(key) in ({}, []) else each.get(key) for each in (base, own))
        if isinstance(old or new, dict) and key not in _REPLACED_WHOLE:
            inner_deleted, inner_added = _difference(old or {}, new or {})
            deleted |= {key: inner_deleted} if inner_deleted else {}
            added |= {key: inner_added} if inner_added else {}
        elif old != new:
            # A config without an image runs Talos's default version, which the file then names.
            if old is not None and (new is None or isinstance(old, list)) and key != "image":
                deleted[key] = dict(_DELETE)
            if new is not None:
                added[key] = new
    return deleted, added
