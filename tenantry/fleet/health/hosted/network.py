"""Checks what a hosted control plane's live policies and configuration let it dial, and who may dial it."""

from collections.abc import Iterator, Mapping, Sequence
from ipaddress import IPv4Network
from typing import Any

import yaml

from tenantry.fleet.document import value_in
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.hosted.names import KONNECTIVITY_PORT, SIGNER_PORT, hosting_namespace
from tenantry.fleet.tenant import Tenant

Json = dict[str, Any]

_DNS_PORT = 53
_RESOLVERS = {
    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
    "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
}
_PUBLIC_PORTS = {API_PORT, KONNECTIVITY_PORT, SIGNER_PORT}
# `cluster` has nodes, pods and Services, and `controlplane` the webhooks that are given by URL.
_TUNNELLED = ("cluster", "controlplane")


def policy_problems(tenant: Tenant[Any], policy: Json) -> Iterator[str]:
    """Policies add up, so every one in the namespace counts, whoever made it."""
    name, spec = f"NetworkPolicy {policy['metadata']['name']}", policy["spec"]
    for rule in spec.get("egress") or ():
        for peer in rule.get("to") or [{}]:
            if not _may_be_dialled(tenant, peer, _ports(rule)):
                yield f"{name} lets pods dial {_described(peer)}, which fleet.yaml does not grant"
    for rule in spec.get("ingress") or ():
        for peer in rule.get("from") or [{}]:
            if not (_is_own(peer) or _ports(rule) <= _PUBLIC_PORTS):
                yield f"{name} admits {_described(peer)} on other ports than the endpoint's"


def selects_all_traffic(policy: Json) -> bool:
    spec = policy["spec"]
    return not any(spec.get("podSelector", {}).values()) and {*spec["policyTypes"]} == {"Ingress", "Egress"}


def _ports(rule: Json) -> set[object]:
    """None stands for every port, or for a range."""
    return {None if "endPort" in each else each.get("port") for each in rule.get("ports") or [{}]}


def _is_own(peer: Json) -> bool:
    return peer.keys() == {"podSelector"}


def _may_be_dialled(tenant: Tenant[Any], peer: Json, ports: set[object]) -> bool:
    if "ipBlock" not in peer:
        return _is_own(peer) or (peer == _RESOLVERS and ports == {_DNS_PORT})
    granted: list[tuple[int, IPv4Network]] = [(_DNS_PORT, each) for each in tenant.hosting.dns_networks]
    oidc = tenant.settings.access.oidc
    if issuer := tenant.hosting.issuer_for(tenant.name, oidc.issuer) if oidc else None:
        granted += [(issuer.port, each) for each in issuer.networks]
    return any(ports == {port} and peer["ipBlock"]["cidr"] == str(network) for port, network in granted)


def _described(peer: Json) -> str:
    if "ipBlock" in peer:
        return str(peer["ipBlock"]["cidr"])
    return "pods of other namespaces" if peer else "any address"


def tunnel_problems(tenant: str, command: Sequence[str], files: Mapping[str, str]) -> Iterator[str]:
    """Takes the API server's command, and the files of its ConfigMap by their paths."""
    flag = "--egress-selector-config-file="
    paths = [each.removeprefix(flag) for each in command if each.startswith(flag)]
    try:
        selections = value_in(
            yaml.safe_load(files.get(paths[-1], "") if paths else ""), ("egressSelections",)
        )
    except yaml.YAMLError:
        selections = None
    tunnelled = [
        value_in(each, ("name",))
        for each in (selections if isinstance(selections, list) else ())
        if value_in(each, ("connection", "proxyProtocol")) == "HTTPConnect"
        and str(value_in(each, ("connection", "transport", "tcp", "url"))).startswith(
            f"https://konnectivity.{hosting_namespace(tenant)}.svc:"
        )
    ]
    for name in _TUNNELLED:
        if name not in tunnelled:
            yield f"the API server's egress selector does not send `{name}` traffic through konnectivity"
