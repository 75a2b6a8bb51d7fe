"""Reads what the management cluster has of a hosted control plane, before a run declares anything."""

from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address

from tenantry.clients.hosted.endpoint import ADDRESS_ANNOTATION, CA_ANNOTATION, EndpointService, Ingress
from tenantry.clients.hosted.etcd_objects import has_outdated_member
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.talos.node import release_in
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.schema.values import Release

_API_SERVERS = "app.kubernetes.io/name=api-server"


@dataclass(frozen=True)
class Observation:
    # The fingerprint that the namespace bears. It is empty if there is no mark, and None with no namespace.
    ca: str | None = None
    # The address on record, if the Service has it too.
    address: IPv4Address | None = None
    # The versions of the API servers that are ready.
    servers: frozenset[Release] = frozenset()
    # Whether a member runs another revision than its StatefulSet has, which any run mends by a restart.
    has_outdated_etcd: bool = False

    def has_only_newer_servers(self, wanted: Release) -> bool:
        """Says whether an upgrade that is being reverted may have reached the kubelets."""
        return bool(self.servers) and min(self.servers) > wanted


def observe(kubeconfig: str, tenant: str) -> Observation:
    with EndpointService(kubeconfig, tenant) as management:
        annotations = management.annotations()
        if annotations is None:
            return Observation()
        recorded = address_in(annotations.get(ADDRESS_ANNOTATION))
        pods = management.objects("v1", "Pod", management.namespace, labelSelector=_API_SERVERS)
        return Observation(
            annotations.get(CA_ANNOTATION, ""),
            recorded if recorded in (management.ingress() or Ingress()).addresses else None,
            frozenset(version for pod in pods for version in _served_version(pod)),
            has_outdated_member(management, management.namespace),
        )


def _served_version(pod: Json) -> Iterator[Release]:
    conditions = {each["type"]: each["status"] for each in pod.get("status", {}).get("conditions", ())}
    if conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]:
        containers = pod["spec"]["containers"]
        yield from (release_in(each["image"]) for each in containers if each["name"] == "kube-apiserver")
