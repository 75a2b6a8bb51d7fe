"""Asks a management cluster whether it can host a tenant, for `doctor`."""

from collections.abc import Callable
from typing import Any

from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, ok, unverified
from tenantry.fleet.health.hosted import management as judged
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.fleet.tenant import Tenant

# What hosting takes beyond what controllers do: the verbs, by API group and resource.
_RIGHTS = {
    ("", "namespaces"): ("patch",),
    ("", "services"): ("create", "patch"),
    ("", "configmaps"): ("create", "delete"),
    ("", "pods"): ("create", "list", "delete"),
    ("", "pods/portforward"): ("get", "create"),
    ("", "persistentvolumeclaims"): ("patch", "delete"),
    ("apps", "statefulsets"): ("create", "patch", "delete"),
    ("policy", "poddisruptionbudgets"): ("create",),
}


def hosting_findings(management: PlainObjects, tenant: Tenant[Any]) -> list[Finding]:
    hosting, count = tenant.hosting, tenant.spec.control_plane.count
    checks: dict[str, Callable[[], Finding]] = {
        "rights": lambda: _rights(management, hosting_namespace(tenant.name)),
        "storage": lambda: judged.storage_finding(
            hosting, list(management.objects("storage.k8s.io/v1", "StorageClass"))
        ),
        "nodes": lambda: judged.nodes_finding(hosting, count, list(management.objects("v1", "Node"))),
        "load balancer": lambda: judged.load_balancer_finding(
            hosting, tenant.name, list(management.objects("v1", "Service"))
        ),
    }
    return [_verified(f"the management cluster's {subject}", check) for subject, check in checks.items()]


def _verified(subject: str, check: Callable[[], Finding]) -> Finding:
    """Returns the check's finding, or says why it could not be made."""
    try:
        return check()
    except TenantryError as error:
        return unverified("not-checked", f"{subject}: {error}")


def _rights(management: PlainObjects, namespace: str) -> Finding:
    denied = [
        f"{verb} {resource}"
        for (group, resource), verbs in _RIGHTS.items()
        for verb in verbs
        if not management.may(verb, group, resource, namespace)
    ]
    if denied:
        problem = f"the management kubeconfig may not {', '.join(denied)} in {namespace}"
        return failed(
            "privilege-missing", f"{problem}; bind its user to a role that may, such as cluster-admin"
        )
    return ok("management", "the management kubeconfig may run a hosted control plane")
