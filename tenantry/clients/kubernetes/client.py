"""The few things that Tenantry asks of a Kubernetes API itself. Pulumi's plugin does the installing."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import httpx2
import yaml
from lightkube import ApiError, Client, ConfigError, KubeConfig
from lightkube.resources.apps_v1 import DaemonSet, Deployment, StatefulSet
from lightkube.resources.authorization_v1 import SelfSubjectAccessReview
from lightkube.resources.batch_v1 import CronJob, Job
from lightkube.resources.core_v1 import ConfigMap, Namespace, Node, PersistentVolume, Pod, Secret
from lightkube.resources.storage_v1 import StorageClass

from tenantry.clients import secrets
from tenantry.clients.connections import connection_failure, uses_proxy
from tenantry.clients.kubernetes import response_limits
from tenantry.clients.kubernetes.objects import Json, node_state, one_line, workload_state
from tenantry.clients.request_log import trace
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.document import LOADER
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.health.readiness import NodeState, Workload, WorkloadState
from tenantry.fleet.schema.fleet_file import Management
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.tenant import Tenant

_LOG_LINES = 200
# What a tenant's controllers consist of, by API group.
_IN_MANAGEMENT = {
    "namespaces": "",
    "secrets": "",
    "deployments": "apps",
    "networkpolicies": "networking.k8s.io",
}
_NAMESPACED = (Secret, ConfigMap, Pod, Deployment, DaemonSet, StatefulSet, Job, CronJob)
_CLUSTER_WIDE = (PersistentVolume, StorageClass)


def management_kubeconfig(tenant: Tenant[Any]) -> str | None:
    """None for a tenant with no controllers. A variable may hold the kubeconfig, or the name of its file."""
    return kubeconfig_of(tenant.fleet.management) if tenant.has_ccm and tenant.fleet.management else None


def kubeconfig_of(management: Management) -> str:
    reference, purpose = management.kubeconfig, "the management cluster's kubeconfig"
    value = secrets.resolve(reference, purpose)
    if reference.env and "\n" not in value and not value.startswith("{"):
        try:
            value = secrets.resolve(SecretRef(file=Path(value)), purpose)
        except InputError:
            raise InputError(
                f"Cannot find {purpose}: {reference} holds neither one, nor the name of its file."
            ) from None
    _parse(value, f"{purpose}, from {reference},")
    return value


def management_server(tenant: Tenant[Any]) -> str | None:
    kubeconfig = management_kubeconfig(tenant)
    return str(_parse(kubeconfig, "the kubeconfig,").cluster.server).rstrip("/") if kubeconfig else None


def same_cluster(*kubeconfigs: str) -> bool:
    """By the CA, since a cluster can have many names."""
    authorities = {_parse(each, "the kubeconfig,").cluster.certificate_auth_data for each in kubeconfigs}
    return len(authorities) == 1 and None not in authorities


@lru_cache(16)
def _parse(kubeconfig: str, description: str) -> Any:
    try:
        if config := KubeConfig.from_dict(yaml.load(kubeconfig, LOADER)).get():
            return config
    except (yaml.YAMLError, ConfigError, AttributeError, KeyError, TypeError, ValueError):
        pass  # the error would quote the file
    raise InputError(f"Cannot use {description} as it has no valid current context.")


class Kubernetes:
    def __init__(self, kubeconfig: str) -> None:
        self._kubeconfig = ""
        self.use_kubeconfig(kubeconfig)

    def use_kubeconfig(self, kubeconfig: str) -> None:
        if kubeconfig == self._kubeconfig:
            return
        config = _parse(kubeconfig, "the kubeconfig,")
        self.server: str = config.cluster.server
        try:
            self._client = Client(config, trust_env=uses_proxy(self.server))
        except (ConfigError, OSError) as error:
            raise InputError(f"Cannot use the kubeconfig of {self.server}: {error}") from None
        # lightkube has no other way in to its HTTP client.
        response_limits.replies_of(self._client._client._client)
        self._kubeconfig = kubeconfig

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def require_serving(self) -> None:
        with self._request("get Namespace kube-system"):
            self._client.get(Namespace, "kube-system")

    def nodes(self) -> dict[str, NodeState]:
        with self._request("list Nodes"):
            return {node["metadata"]["name"]: node_state(node) for node in self._list(Node)}

    def workload(self, controller: Workload) -> WorkloadState | None:
        kind: Any = Deployment if controller.kind == "Deployment" else DaemonSet
        with self._request(f"get {controller.kind} {controller.namespace}/{controller.name}", absent_ok=True):
            workload = self._client.get(kind, controller.name, namespace=controller.namespace).to_dict()
            selector = workload["spec"]["selector"]["matchLabels"]
            return workload_state(workload, self._list(Pod, namespace=controller.namespace, labels=selector))
        return None

    def available_deployments(self) -> set[tuple[str, str]]:
        """By namespace and name. It is one request for the controllers of every tenant."""
        with self._request("list Deployments"):
            return {
                (each["metadata"]["namespace"], each["metadata"]["name"])
                # Page by page: together, they would take more memory than all the rest.
                for each in (
                    item.to_dict() for item in self._client.list(Deployment, namespace="*", chunk_size=100)
                )
                if workload_state({**each, "kind": "Deployment"}, ()).is_available
            }

    def log(self, namespace: str, pod: str, container: str, seconds: int) -> list[str]:
        """While a container waits to restart, this is the log of its last run."""
        with self._request(f"read the log of Pod {namespace}/{pod}"):
            lines = self._client.log(
                pod, namespace=namespace, container=container, since=seconds, tail_lines=_LOG_LINES
            )
            return list(filter(None, map(one_line, lines)))

    def denied_of(self, namespace: str) -> list[str]:
        """Of what it takes to run controllers there. A review is a question, and stores nothing."""

        def may_create(resource: str, group: str) -> bool:
            where = {} if resource == "namespaces" else {"namespace": namespace}
            asked = {
                "spec": {
                    "resourceAttributes": {"verb": "create", "group": group, "resource": resource, **where}
                }
            }
            review: Any = SelfSubjectAccessReview.from_dict(asked)
            return bool(self._client.create(review).status.allowed)

        with self._request("review its own access"):
            denied = [
                resource for resource, group in _IN_MANAGEMENT.items() if not may_create(resource, group)
            ]
        return [f"create {resource}" + f" in {namespace}" * (resource != "namespaces") for resource in denied]

    def objects_that_could_hold_a_secret(self) -> Iterator[tuple[str, Json]]:
        kind: Any
        for kind in (*_NAMESPACED, *_CLUSTER_WIDE):
            with self._request(f"list {kind.__name__}s"):
                scope = "*" if kind in _NAMESPACED else None
                yield from (
                    (kind.__name__, item.to_dict())
                    for item in self._client.list(kind, namespace=scope, chunk_size=100)
                )

    def delete_release_records(self, namespace: str, name: str, *, all_revisions: bool) -> None:
        """Helm's record of an unfinished revision, or of all. The next install adopts the objects."""
        with self._request(f"delete the records of Helm release {namespace}/{name}", absent_ok=True):
            for record in self._list(Secret, namespace=namespace, labels={"owner": "helm", "name": name}):
                if all_revisions or record["metadata"]["labels"].get("status", "").startswith("pending-"):
                    self._client.delete(Secret, record["metadata"]["name"], namespace=namespace)

    def delete_namespace(self, name: str) -> None:
        with self._request(f"delete Namespace {name}", absent_ok=True):
            self._client.delete(Namespace, name)

    def _list(self, kind: Any, **selection: Any) -> list[Json]:
        return [item.to_dict() for item in self._client.list(kind, **selection)]

    @contextmanager
    def _request(self, action: str, *, absent_ok: bool = False) -> Iterator[None]:
        outcome: object = "ok"
        try:
            yield
        except ApiError as error:
            outcome = error.status.code
            if not (absent_ok and outcome == 404):
                # A 403 names the verb and the resource, and waiting does not mend it.
                kind = TenantryError if outcome == 403 else TemporaryError
                raise kind(
                    f"{self.server} refused to {action}: {one_line(error.status.message or '')}"
                ) from error
        except (httpx2.HTTPError, OSError, json.JSONDecodeError) as error:
            outcome = "failed"
            raise TemporaryError(
                f"The Kubernetes API is not ready: {connection_failure(self.server, error)}"
            ) from error
        finally:
            trace("kubernetes", f"{action} at {self.server}", outcome)
