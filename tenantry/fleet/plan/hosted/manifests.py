"""What a Talos control plane would create in its cluster, and konnectivity's agents.

The objects, their selectors and their containers have Talos's names. So they replace Talos's own in a
cluster that was restored from control-plane machines.
"""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import yaml

from tenantry.fleet.document import LOADER
from tenantry.fleet.plan.cluster import API_PORT, ClusterPlan
from tenantry.fleet.plan.hosted import names

Json = dict[str, Any]

# Talos 1.12's.
_COREDNS = "registry.k8s.io/coredns/coredns:v1.13.2"
_FLANNEL = "ghcr.io/siderolabs/flannel:v0.27.4"
_BOOTSTRAPPERS = "system:bootstrappers:nodes"
# Talos gives each kubelet this address of the service range as its resolver.
_DNS_OFFSET = 10


def bootstrap_objects(plan: ClusterPlan) -> list[Json]:
    """Returns all but the bootstrap token, which is a secret."""
    cni = plan.tenant.settings.cni
    files = ["joining", "api-endpoints", "konnectivity", "coredns"]
    if cni != "cilium":
        files.append("kube-proxy")
    if cni == "flannel":
        files.append("flannel")
    texts = (_templates().get_template(f"{name}.yaml").render(_values(plan)) for name in files)
    return [each for text in texts for each in yaml.load_all(text, LOADER)]


def token_secret(token: str) -> Json:
    """Returns the Secret that makes a cluster's token valid for a kubelet that joins."""
    name, _, secret = token.partition(".")
    fields = {
        "token-id": name,
        "token-secret": secret,
        "auth-extra-groups": _BOOTSTRAPPERS,
        "usage-bootstrap-authentication": "true",
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"bootstrap-token-{name}", "namespace": "kube-system"},
        "type": "bootstrap.kubernetes.io/token",
        "data": {key: base64.b64encode(value.encode()).decode() for key, value in fields.items()},
    }


def _values(plan: ClusterPlan) -> Json:
    """None of these is a user's text."""
    settings = plan.tenant.settings
    return {
        "endpoint": plan.endpoint,
        "api_address": plan.api_address,
        "api_port": API_PORT,
        "pod_subnet": settings.pod_subnet,
        "dns_address": settings.service_subnet[_DNS_OFFSET],
        "has_public_links": any(each.has_a_public_link for each in plan.machines),
        "first_node_address": plan.subnet.network_address + 1,
        "bootstrappers": _BOOTSTRAPPERS,
        "konnectivity": {
            "agent": names.KONNECTIVITY_AGENT,
            "server": names.KONNECTIVITY_SERVER,
            "port": names.KONNECTIVITY_PORT,
        },
        "images": {
            "coredns": _COREDNS,
            "flannel": _FLANNEL,
            "kube_proxy": f"registry.k8s.io/kube-proxy:v{settings.kubernetes}",
            "konnectivity": plan.tenant.hosting.images.konnectivity_agent,
        },
    }


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("bootstrap"))
    return jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined)
