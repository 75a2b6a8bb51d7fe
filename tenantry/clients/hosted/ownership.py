"""Makes sure that a hosted tenant's namespace is its own, since a destroy deletes it with etcd's volumes."""

from tenantry.clients.hosted.endpoint import CA_ANNOTATION, EndpointService
from tenantry.fleet.errors import TenantryError


def refuse_strangers_namespace(kubeconfig: str, tenant: str, ca: str) -> None:
    with EndpointService(kubeconfig, tenant) as management:
        annotations, namespace = management.annotations(), management.namespace
    if annotations is not None and (found := annotations.get(CA_ANNOTATION)) != ca:
        whose = f"is of the cluster with CA {found}" if found else "was not made by Tenantry"
        raise TenantryError(
            f"Namespace {namespace} in the management cluster {whose}, and this state holds CA {ca}, so it "
            "was left alone. If another fleet has a tenant of this name, rename one. If it holds nothing "
            f"that is needed, run: kubectl delete namespace {namespace}"
        )


def require_namespace(kubeconfig: str, tenant: str) -> None:
    """Raises if the namespace is gone although the state has it."""
    with EndpointService(kubeconfig, tenant) as management:
        if management.annotations() is None:
            raise TenantryError(
                f"The management cluster has no namespace {management.namespace}. Check that "
                "`management.kubeconfig` leads to the right cluster. If the namespace was deleted, etcd's "
                f"volumes went with it, so run: tenantry restore {tenant}"
            )
