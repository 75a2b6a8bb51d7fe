"""Makes sure that a hosted tenant's namespace is its own, since a destroy deletes it with etcd's volumes."""

from contextlib import suppress

from tenantry.clients.hosted.endpoint import CA_ANNOTATION, EndpointService
from tenantry.clients.kubernetes.identity import is_one_cluster
from tenantry.clients.kubernetes.kubeconfig import current_context
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.hosted.names import hosting_namespace


def ca_in(kubeconfig: str, tenant: str) -> str | None:
    """Returns the fingerprint that the tenant's namespace bears, if it exists and has one."""
    with EndpointService(kubeconfig, tenant) as management:
        return (management.annotations() or {}).get(CA_ANNOTATION) or None


def stranger_in(kubeconfig: str, tenant: str, ca: str) -> str | None:
    """Describes the tenant's namespace, if that exists and is not of the cluster with this CA."""
    with EndpointService(kubeconfig, tenant) as management:
        return _describe_stranger(management.namespace, management.annotations(), ca)


def refuse_strangers_namespace(kubeconfig: str, tenant: str, ca: str) -> None:
    with EndpointService(kubeconfig, tenant) as management:
        has_own_namespace(management, ca)


def has_own_namespace(management: EndpointService, ca: str) -> bool:
    """Says whether the tenant's namespace exists, and raises if it is not of the cluster with this CA."""
    annotations = management.annotations()
    if stranger := _describe_stranger(management.namespace, annotations, ca):
        raise TenantryError(
            f"{stranger}, so it was left alone. If another fleet has a tenant of this name, rename one. If "
            f"it holds nothing that is needed, run: kubectl delete namespace {management.namespace}"
        )
    return annotations is not None


def refuse_to_delete_strangers_namespace(kubeconfig: str, tenant: str, ca: str) -> None:
    """A state can outlive its namespace, and another cluster may have taken the name since."""
    stranger = None
    # The deletion itself says what is wrong with a cluster that cannot be asked.
    with suppress(TenantryError):
        stranger = stranger_in(kubeconfig, tenant, ca)
    if stranger:
        raise TenantryError(
            f"{stranger}, so it was not deleted. To destroy only the rest of what this state holds, run: "
            f"tenantry destroy {tenant} --forget-controllers"
        )


def is_hosted_in(kubeconfig: str, tenant: str, ca: str) -> bool | None:
    """Says whether that cluster has the namespace of the tenant with this CA. None if it cannot be asked."""
    with suppress(TenantryError):
        return ca_in(kubeconfig, tenant) == ca
    return None


def refuse_other_host(former: str, present: str, tenant: str, ca: str, *, is_restoring: bool) -> None:
    """Takes the management kubeconfigs of the state and of this run. Only a restore leaves a lost cluster."""
    server, seems_the_same = current_context(former).cluster.url, is_one_cluster(former, present)
    if seems_the_same and server == current_context(present).cluster.url:
        return
    # A proxy gives all of its clusters one CA, so only their answers can tell those apart.
    is_here = is_hosted_in(present, tenant, ca)
    if is_here or (is_here is None and seems_the_same):
        return
    is_still_there = is_hosted_in(former, tenant, ca)
    if is_still_there or (is_still_there is None and not (is_restoring or seems_the_same)):
        way_out = (
            f"To move it, first run `tenantry backup {tenant}` and `tenantry destroy {tenant}`, and then"
            if is_still_there
            else "If that cluster is gone for good, run"
        )
        raise TenantryError(
            f"The control plane of {tenant} is hosted at {server}, and `management.kubeconfig` leads to "
            f"another cluster, so nothing was changed. Put it back. {way_out} `tenantry restore {tenant}`."
        )


def require_namespace(kubeconfig: str, tenant: str) -> None:
    """Raises if the namespace is gone although the state has it."""
    with EndpointService(kubeconfig, tenant) as management:
        if management.annotations() is None:
            raise lost_namespace_error(tenant)


def lost_namespace_error(tenant: str) -> TenantryError:
    return TenantryError(
        f"The management cluster has no namespace {hosting_namespace(tenant)}. Check that "
        "`management.kubeconfig` leads to the right cluster. If the namespace was deleted, etcd's "
        f"volumes went with it, so run: tenantry restore {tenant}"
    )


def _describe_stranger(namespace: str, annotations: dict[str, str] | None, ca: str) -> str | None:
    if annotations is None or (found := annotations.get(CA_ANNOTATION)) == ca:
        return None
    whose = f"is of the cluster with CA {found}" if found else "was not made by Tenantry"
    return f"Namespace {namespace} in the management cluster {whose}, and this state holds CA {ca}"
