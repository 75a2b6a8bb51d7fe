"""Tells whether two kubeconfigs lead to one cluster, and whose controllers and servers a cluster runs."""

from contextlib import suppress

from cryptography import x509
from lightkube.resources.core_v1 import Namespace

from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.kubeconfig import current_context
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan.hosted.names import hosting_namespace


class ClusterIdentity(Kubernetes):
    """Asks a cluster whose controllers and control planes it runs."""

    def managed_tenants(self) -> set[str]:
        """Returns the tenants that have their controllers' namespace here, unless it is being deleted."""
        return self._tenants_with(management_namespace(""))

    def hosted_tenants(self) -> set[str]:
        """Returns the tenants that have their control plane's namespace here, unless it is being deleted."""
        return self._tenants_with(hosting_namespace(""))

    def _tenants_with(self, prefix: str) -> set[str]:
        with self._request("list Namespaces"):
            found = self._list(Namespace, labels={"app.kubernetes.io/part-of": "tenantry"})
        names = (each["metadata"]["name"] for each in found if "deletionTimestamp" not in each["metadata"])
        return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}


def is_one_cluster(first: str, second: str) -> bool | None:
    """Compares two kubeconfigs by their CAs. None means that one names no CA, and that their URLs differ."""
    ours, theirs = _authorities(first), _authorities(second)
    if ours and theirs:
        return bool(ours & theirs)
    servers = {current_context(each).cluster.url.rstrip("/") for each in (first, second)}
    return True if len(servers) == 1 else None


def _authorities(kubeconfig: str) -> set[x509.Certificate]:
    with suppress(OSError, ValueError):
        return {*x509.load_pem_x509_certificates(current_context(kubeconfig).cluster.authorities())}
    return set()
