"""Sends Tenantry's own few requests to a Kubernetes API. Pulumi's plugin does the installing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2
from lightkube import ApiError, Client, KubeConfig
from lightkube.config import models
from lightkube.resources.apps_v1 import DaemonSet, Deployment, StatefulSet
from lightkube.resources.authorization_v1 import SelfSubjectAccessReview
from lightkube.resources.batch_v1 import CronJob, Job
from lightkube.resources.core_v1 import ConfigMap, Namespace, Node, PersistentVolume, Pod, Secret
from lightkube.resources.storage_v1 import StorageClass

from tenantry.clients import secrets
from tenantry.clients.connections import connection_failure
from tenantry.clients.kubernetes import response_limits
from tenantry.clients.kubernetes.kubeconfig import current_context, standalone
from tenantry.clients.kubernetes.objects import Json, bound_volumes, node_state, one_line, workload_state
from tenantry.clients.kubernetes.transport import KubeconfigTransport
from tenantry.clients.request_log import trace
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.health.readiness import NodeState, Workload, WorkloadState
from tenantry.fleet.health.volumes import BoundVolume
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.schema.fleet_file import Management
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.tenant import Tenant

_LOG_LINES = 200
# The resources that a tenant's controllers consist of, each with its API group.
_CONTROLLER_RESOURCES = {
    "namespaces": "",
    "secrets": "",
    "deployments": "apps",
    "networkpolicies": "networking.k8s.io",
}
_NAMESPACED = (Secret, ConfigMap, Pod, Deployment, DaemonSet, StatefulSet, Job, CronJob)
_WORKLOADS = {"Deployment": Deployment, "DaemonSet": DaemonSet, "StatefulSet": StatefulSet}
_CLUSTER_WIDE = (PersistentVolume, StorageClass)


def management_kubeconfig(tenant: Tenant[Any]) -> str | None:
    """Returns the management cluster's kubeconfig, or None for a tenant that has nothing there."""
    management = tenant.fleet.management
    return kubeconfig_of(management) if management and (tenant.has_ccm or tenant.is_hosted) else None


def hosting_kubeconfig(tenant: Tenant[Any]) -> str:
    """Returns the kubeconfig of the cluster that runs a hosted tenant's control plane."""
    if tenant.fleet.management is None:
        raise InputError(f"{tenant.name} is hosted, but fleet.yaml has no `management`. Add it.")
    return kubeconfig_of(tenant.fleet.management)


def kubeconfig_of(management: Management) -> str:
    return kubeconfig_at(management.kubeconfig, "the management cluster's kubeconfig")


def kubeconfig_at(reference: SecretRef, purpose: str) -> str:
    """Reads and checks a kubeconfig. A variable holds its text, or is like KUBECONFIG."""
    value, description = secrets.resolve(reference, purpose), f"{purpose} from {reference}"
    if reference.file:
        value = standalone({reference.file: value}, description)
    elif not is_kubeconfig_text(value):
        files = {each: secrets.resolve(SecretRef(file=each), purpose) for each in _files_in(value)}
        if not files:
            raise InputError(
                f"Cannot find {purpose}: {reference} holds neither one, nor the name of its file."
            )
        value = standalone(files, description)
    current_context(value, description)
    return value


def absolute_kubeconfig_paths(management: Management) -> dict[str, str]:
    """Returns the kubeconfig's variable for a process in another folder, if it has a relative path."""
    variable = management.kubeconfig.env or ""
    value = os.environ.get(variable, "").rstrip("\r\n")
    files = [] if is_kubeconfig_text(value) else _files_in(value)
    if all(map(Path.is_absolute, files)):
        return {}
    return {variable: os.pathsep.join(str(each.absolute()) for each in files)}


def is_kubeconfig_text(value: str) -> bool:
    return "\n" in value or value.startswith("{")


def _files_in(value: str) -> list[Path]:
    """Lists the files that a variable names. kubectl passes over one that is missing or empty."""
    paths = map(Path, [value] if _has_content(Path(value)) else value.split(os.pathsep))
    return list(filter(_has_content, paths))


def _has_content(path: Path) -> bool:
    try:
        return path.is_file() and bool(path.read_bytes().strip())
    except OSError:  # The name may be a secret that was put in the wrong variable, so it is not shown.
        return False


def management_server(tenant: Tenant[Any]) -> str | None:
    """Returns the URL of the management cluster's API, or None for a tenant that has nothing there."""
    kubeconfig = management_kubeconfig(tenant)
    return current_context(kubeconfig).cluster.url.rstrip("/") if kubeconfig else None


def management_address(tenant: Tenant[Any]) -> IPv4Address | None:
    """Returns the address in that URL. What needs the kubeconfig itself reports one that cannot be read."""
    with suppress(InputError):
        return address_in(urlsplit(management_server(tenant) or "").hostname)
    return None


def same_cluster(*kubeconfigs: str) -> bool:
    """Says whether kubeconfigs lead to one cluster. It compares CAs, since a cluster can have many names."""
    try:
        authorities = {current_context(each).cluster.authorities() for each in kubeconfigs}
    except OSError:
        return False
    return len(authorities) == 1 and b"" not in authorities


def login_secrets(kubeconfig: str) -> set[str]:
    """Returns the token or password in a kubeconfig, which unlike a key cannot be told by its form."""
    return current_context(kubeconfig).user.secrets


class Kubernetes:
    """Talks to one cluster. A failure that waiting may mend is raised as a TemporaryError."""

    def __init__(self, kubeconfig: str, *, seeks_server: bool = False) -> None:
        """With `seeks_server`, it asks only the one behind a balancer that has the `tls-server-name`."""
        self._kubeconfig, self._seeks_server = "", seeks_server
        self.use_kubeconfig(kubeconfig)

    def use_kubeconfig(self, kubeconfig: str) -> None:
        """Switches to this kubeconfig, unless it is the one in use."""
        if kubeconfig == self._kubeconfig:
            return
        context = current_context(kubeconfig)
        self.server: str = context.cluster.url
        # The transport does all that the kubeconfig says, so lightkube is told only where the server is.
        address = KubeConfig.from_one(cluster=models.Cluster(server=self.server), user=models.User())
        transport = KubeconfigTransport(context, seeks_server=self._seeks_server)
        self._client = Client(address, transport=transport, trust_env=False)
        response_limits.apply_to(self._client)
        self._kubeconfig = kubeconfig

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def require_serving(self) -> None:
        """Raises unless the API answers, and accepts the credential."""
        self.uid()

    def uid(self) -> str:
        """Returns the UID of kube-system, which is how Kubernetes tells clusters apart."""
        with self._request("get Namespace kube-system"):
            metadata = self._client.get(Namespace, "kube-system").metadata
            if not (metadata and metadata.uid):
                raise ValueError("its reply is not a Namespace")
            return metadata.uid

    def nodes(self) -> dict[str, NodeState]:
        with self._request("list Nodes"):
            return {node["metadata"]["name"]: node_state(node) for node in self._list(Node)}

    def bound_volumes(self) -> list[BoundVolume]:
        with self._request("list PersistentVolumes"):
            return bound_volumes(self._list(PersistentVolume))

    def workload(self, controller: Workload) -> WorkloadState | None:
        """Returns the state of a workload, or None if it does not exist."""
        kind: Any = _WORKLOADS[controller.kind]
        with self._request(f"get {controller.kind} {controller.namespace}/{controller.name}", absent_ok=True):
            workload = self._client.get(kind, controller.name, namespace=controller.namespace).to_dict()
            selector = workload["spec"]["selector"]["matchLabels"]
            return workload_state(workload, self._list(Pod, namespace=controller.namespace, labels=selector))
        return None

    def available_deployments(self) -> set[tuple[str, str]]:
        """Returns the namespace and name of each available Deployment.

        One listing covers the controllers of every tenant.
        """
        with self._request("list Deployments"):
            return {
                (each["metadata"]["namespace"], each["metadata"]["name"])
                # They are read page by page: all at once, they would be most of the process's memory.
                for each in (
                    item.to_dict() for item in self._client.list(Deployment, namespace="*", chunk_size=100)
                )
                if workload_state({**each, "kind": "Deployment"}, ()).is_available
            }

    def log(self, namespace: str, pod: str, container: str, seconds: int) -> list[str]:
        """Returns a container's recent log. While it waits to restart, this is the log of its last run."""
        with self._request(f"read the log of Pod {namespace}/{pod}"):
            lines = self._client.log(
                pod, namespace=namespace, container=container, since=seconds, tail_lines=_LOG_LINES
            )
            return list(filter(None, map(one_line, lines)))

    def previous_log(self, namespace: str, pod: str, container: str) -> list[str]:
        """Returns the log of a container's last run that has ended, which lightkube cannot ask for."""
        path = f"/api/v1/namespaces/{namespace}/pods/{pod}/log"
        query = {"container": container, "previous": "true", "tailLines": str(_LOG_LINES)}
        with self._request(f"read the log of Pod {namespace}/{pod}"):
            reply = response_limits.http_client_of(self._client).get(path, params=query).raise_for_status()
            return list(filter(None, map(one_line, reply.text.splitlines())))

    def missing_permissions(self, namespace: str) -> list[str]:
        """Lists what the credential may not do, of what it takes to run controllers in the namespace."""
        denied = [
            resource
            for resource, group in _CONTROLLER_RESOURCES.items()
            if not self.may("create", group, resource, "" if resource == "namespaces" else namespace)
        ]
        return [
            "create namespaces" if resource == "namespaces" else f"create {resource} in {namespace}"
            for resource in denied
        ]

    def may(self, verb: str, group: str, resource: str, namespace: str) -> bool:
        """Asks by SelfSubjectAccessReview, which stores nothing. `resource` may be like pods/log."""
        name, _, subresource = resource.partition("/")
        action = {"verb": verb, "group": group, "resource": name, "subresource": subresource}
        request = {"spec": {"resourceAttributes": {**action, "namespace": namespace}}}
        review: Any = SelfSubjectAccessReview.from_dict(request)
        with self._request("review its own access"):
            return bool(self._client.create(review).status.allowed)

    def objects_that_could_hold_a_secret(self) -> Iterator[tuple[str, Json]]:
        """Yields each such object in the whole cluster, with its kind."""
        kind: Any
        for kind in (*_NAMESPACED, *_CLUSTER_WIDE):
            with self._request(f"list {kind.__name__}s"):
                scope = "*" if kind in _NAMESPACED else None
                yield from (
                    (kind.__name__, item.to_dict())
                    for item in self._client.list(kind, namespace=scope, chunk_size=100)
                )

    def delete_release_records(self, namespace: str, name: str, *, all_revisions: bool) -> None:
        """Deletes Helm's records of a release's pending revisions, or of all its revisions.

        The release's objects stay, and the next install adopts them.
        """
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
        """Logs a request, and turns its failure into one of Tenantry's errors. `absent_ok` swallows a 404."""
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
        except (httpx2.HTTPError, OSError, ValueError) as error:
            # lightkube raises a ValueError for a body that is not JSON, or not the object that was asked for.
            outcome = "failed"
            raise TemporaryError(
                f"The Kubernetes API is not ready: {connection_failure(self.server, error)}"
            ) from error
        finally:
            trace("kubernetes", f"{action} at {self.server}", outcome)
