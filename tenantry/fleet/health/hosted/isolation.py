"""Gives `audit`'s findings about the namespace of a hosted control plane."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tenantry.fleet.findings import Finding, failed, ok
from tenantry.fleet.health.hosted import network, pods
from tenantry.fleet.health.hosted.pods import Json
from tenantry.fleet.tenant import Tenant

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_API_SERVER = "api-server"


@dataclass(frozen=True)
class LiveNamespace:
    namespace: Json
    # Its NetworkPolicies, ConfigMaps, Deployments, StatefulSets and Pods.
    objects: Sequence[Json]
    # Returns an object as Helm's record of the control plane has it, if that has it.
    as_installed: Callable[[Json], Json | None]
    # The flags in that record's values, by server.
    extra_flags: Mapping[str, Sequence[str]]

    def of_kind(self, *kinds: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] in kinds]

    def named(self, kind: str, name: str) -> Json | None:
        return next((each for each in self.of_kind(kind) if each["metadata"]["name"] == name), None)

    @cached_property
    def workloads(self) -> list[Json]:
        return self.of_kind("Deployment", "StatefulSet")


def findings(tenant: Tenant[Any], live: LiveNamespace) -> list[Finding]:
    remedy = (
        f"Undo that in {live.namespace['metadata']['name']}, or delete the object there and run: "
        f"tenantry up {tenant.name} --refresh"
    )

    def with_remedy(problems: Iterable[str]) -> list[str]:
        return [f"{each}. {remedy}" for each in problems]

    network_problems = [
        *network.policy_problems(tenant, live.of_kind("NetworkPolicy")),
        *_tunnel_problems(tenant.name, live),
    ]
    exposed = [failed("hosted-network", each) for each in with_remedy(network_problems)]
    altered = [failed("hosted-pods", each) for each in with_remedy(_pod_problems(live))]
    return [
        *(exposed or [ok("hosted-network", "its control plane may dial only itself and what is granted")]),
        *(altered or [ok("hosted-pods", "its control plane's pods are as installed, and have no token")]),
    ]


def _tunnel_problems(tenant: str, live: LiveNamespace) -> Iterator[str]:
    if (deployment := live.named("Deployment", _API_SERVER)) is None:
        return  # nothing runs that could dial
    spec = pods.pod_spec(deployment)
    server = spec["containers"][0]
    sources = {each["name"]: each["configMap"]["name"] for each in spec["volumes"] if "configMap" in each}
    files = {
        f"{mount['mountPath']}/{name}": text
        for mount in server.get("volumeMounts", ())
        for name, text in (live.named("ConfigMap", sources.get(mount["name"], "")) or {})
        .get("data", {})
        .items()
    }
    yield from network.tunnel_problems(tenant, [*server.get("command", ()), *server.get("args", ())], files)


def _pod_problems(live: LiveNamespace) -> Iterator[str]:
    if live.namespace["metadata"].get("labels", {}).get(_POD_SECURITY) != "restricted":
        yield f"the namespace has lost its label {_POD_SECURITY}=restricted"
    yield from pods.flag_problems(live.extra_flags)
    config = live.named("ConfigMap", _API_SERVER)
    images: set[str] = set()
    for each in [*live.workloads, *([config] if config else [])]:
        installed = live.as_installed(each)
        yield from pods.edits(each, installed)
        if installed and each is not config:
            images.update(container["image"] for container in pods.containers_in(pods.pod_spec(installed)))
    for each in [*live.workloads, *live.of_kind("Pod")]:
        yield from pods.confinement_problems(each)
    for pod in live.of_kind("Pod"):
        yield from pods.stranger_problems(pod, images)
