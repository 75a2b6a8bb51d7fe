"""The RBAC objects that give `access.admins` and `access.viewers` their rights."""

from collections.abc import Sequence
from typing import Any

from tenantry.fleet.schema.access import OIDC_PREFIX, Access, Admin

Json = dict[str, Any]

ADMINS = "tenantry:admins"
_VIEWERS = "tenantry:viewers"
_CLUSTER_VIEWERS = "tenantry:cluster-viewers"
_RBAC = "rbac.authorization.k8s.io"
# Kubernetes's role `view` covers only what is inside namespaces. Nothing here holds a secret.
_CLUSTER_WIDE = {
    "": ["nodes", "persistentvolumes"],
    "apiextensions.k8s.io": ["customresourcedefinitions"],
    "metrics.k8s.io": ["nodes"],
    "networking.k8s.io": ["ingressclasses"],
    "storage.k8s.io": ["storageclasses"],
}


def for_admins(access: Access) -> tuple[Json, ...]:
    return (_binding(ADMINS, "cluster-admin", access.admins),) if access.admins else ()


def for_viewers(access: Access) -> tuple[Json, ...]:
    if not access.viewers:
        return ()
    rules = [
        {"apiGroups": [group], "resources": resources, "verbs": ["get", "list", "watch"]}
        for group, resources in _CLUSTER_WIDE.items()
    ]
    return (
        _object("ClusterRole", _CLUSTER_VIEWERS) | {"rules": rules},
        _binding(_CLUSTER_VIEWERS, _CLUSTER_VIEWERS, access.viewers),
        _binding(_VIEWERS, "view", access.viewers),
    )


def subjects_by_binding(access: Access) -> dict[str, list[Json]]:
    """Returns who belongs in each binding that Tenantry may have made, also in one that is not wanted."""
    viewers = _subjects(access.viewers)
    return {ADMINS: _subjects(access.admins), _VIEWERS: viewers, _CLUSTER_VIEWERS: viewers}


def _object(kind: str, name: str) -> Json:
    return {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": {"name": name}}


def _binding(name: str, role: str, people: Sequence[Admin]) -> Json:
    return _object("ClusterRoleBinding", name) | {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
        "subjects": _subjects(people),
    }


def _subjects(people: Sequence[Admin]) -> list[Json]:
    """A user is bound twice: under the name in a certificate, and under the name that OIDC gives."""
    return [
        {"apiGroup": _RBAC, "kind": kind, "name": name}
        for each in people
        for kind, name in (
            [("User", each.user), ("User", f"{OIDC_PREFIX}{each.user}")]
            if each.user
            else [("Group", f"{OIDC_PREFIX}{each.group}")]
        )
    ]
