"""Gives `audit`'s findings about the namespace of a hosted control plane."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tenantry.fleet.document import value_in
from tenantry.fleet.findings import Finding, failed, ok
from tenantry.fleet.health.hosted import network, pods
from tenantry.fleet.health.hosted.pods import Json
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.fleet.tenant import Tenant

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_API_SERVER = "api-server"
_DEFAULT_DENY = "default-deny"

# A problem, and the commands that mend it.
_Breach = tuple[str, Sequence[str]]


@dataclass(frozen=True)
class LiveNamespace:
    namespace: Json
    # Its NetworkPolicies, ConfigMaps, Deployments, StatefulSets and Pods.
    objects: Sequence[Json]
    # Returns an object as Helm's records have it, if they do.
    as_installed: Callable[[Json], Json | None]
    # The flags in the control plane's values, by server.
    extra_flags: Mapping[str, Sequence[str]]

    def of_kind(self, *kinds: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] in kinds]

    def named(self, kind: str, name: str) -> Json | None:
        return next((each for each in self.of_kind(kind) if each["metadata"]["name"] == name), None)

    @cached_property
    def workloads(self) -> list[Json]:
        return self.of_kind("Deployment", "StatefulSet")


def findings(tenant: Tenant[Any], live: LiveNamespace) -> list[Finding]:
    remedies = _Remedies(tenant.name, live)
    exposed = [
        failed("hosted-network", text, *fix) for text, fix in _network_breaches(tenant, live, remedies)
    ]
    altered = [failed("hosted-pods", text, *fix) for text, fix in _pod_breaches(live, remedies)]
    return [
        *(exposed or [ok("hosted-network", "its NetworkPolicies and its tunnel allow only what is granted")]),
        *(altered or [ok("hosted-pods", "its control plane's pods are as installed, and have no token")]),
    ]


@dataclass(frozen=True)
class _Remedies:
    """Gives commands for the management cluster. Helm leaves an added field, so objects are made anew."""

    tenant: str
    live: LiveNamespace

    @property
    def reinstall(self) -> list[str]:
        return [f"tenantry up {self.tenant} --refresh"]

    def kubectl(self, arguments: str) -> str:
        return f"kubectl --namespace {hosting_namespace(self.tenant)} {arguments}"

    def for_object(self, found: Json) -> list[str]:
        delete = self.kubectl(
            f"delete {shlex.quote(found['kind'].lower() + '/' + found['metadata']['name'])}"
        )
        if self.live.as_installed(found) is None:
            return [delete]
        if found["kind"] == "ConfigMap":
            return [delete, *self.reinstall, self.kubectl(f"rollout restart deployment/{_API_SERVER}")]
        # A workload's pods serve until their successors do.
        return [delete if found["kind"] == "NetworkPolicy" else f"{delete} --cascade=orphan", *self.reinstall]


def _network_breaches(tenant: Tenant[Any], live: LiveNamespace, remedies: _Remedies) -> Iterator[_Breach]:
    policies = live.of_kind("NetworkPolicy")
    if not any(map(network.selects_all_traffic, policies)):
        edited = live.named("NetworkPolicy", _DEFAULT_DENY)
        fix = remedies.for_object(edited) if edited else remedies.reinstall
        yield "no NetworkPolicy denies all traffic by default", fix
    for policy in policies:
        yield from ((each, remedies.for_object(policy)) for each in network.policy_problems(tenant, policy))
    for problem in _tunnel_problems(tenant.name, live):
        sources = filter(None, (live.named(kind, _API_SERVER) for kind in ("Deployment", "ConfigMap")))
        changed = (each for each in sources if any(pods.edits(each, live.as_installed(each))))
        yield problem, [fix for each in changed for fix in remedies.for_object(each)] or remedies.reinstall


def _tunnel_problems(tenant: str, live: LiveNamespace) -> Iterator[str]:
    if (deployment := live.named("Deployment", _API_SERVER)) is None:
        return  # nothing runs that could dial
    spec = pods.pod_spec(deployment)
    server = spec["containers"][0]
    sources = {each["name"]: value_in(each, ("configMap", "name")) for each in spec.get("volumes", ())}
    files: dict[str, str] = {}
    for mount in server.get("volumeMounts", ()):
        config = live.named("ConfigMap", str(sources.get(mount["name"]))) or {}
        files |= {f"{mount['mountPath']}/{name}": text for name, text in config.get("data", {}).items()}
    yield from network.tunnel_problems(tenant, [*server.get("command", ()), *server.get("args", ())], files)


def _pod_breaches(live: LiveNamespace, remedies: _Remedies) -> Iterator[_Breach]:
    metadata, label = live.namespace["metadata"], f"{_POD_SECURITY}=restricted"
    if metadata.get("labels", {}).get(_POD_SECURITY) != "restricted":
        relabel = f"kubectl label namespace {metadata['name']} {label} --overwrite"
        yield f"the namespace has lost its label {label}", [relabel]
    yield from ((each, remedies.reinstall) for each in pods.flag_problems(live.extra_flags))
    config = live.named("ConfigMap", _API_SERVER)
    images: set[str] = set()
    for each in [*live.workloads, *([config] if config else [])]:
        installed = live.as_installed(each)
        problems = list(pods.edits(each, installed))
        if each is not config:
            problems += pods.confinement_problems(each)
            images.update(pods.images_of(installed) if installed else ())
        yield from ((problem, remedies.for_object(each)) for problem in problems)
    for pod in live.of_kind("Pod"):
        for problem in (*pods.confinement_problems(pod), *pods.stranger_problems(pod, images)):
            cause = "if an admission webhook does that, first exempt the namespace from it"
            yield f"{problem}; {cause}", remedies.for_object(pod)
