"""What each of a tenant's controllers may do in the host cluster, which is only inside its namespace."""

from tenantry.sites.kubevirt.plan.objects import (
    ACCOUNT,
    BINDING,
    NAMESPACE_ROLE,
    PROVISIONER,
    PROVISIONER_BINDING,
    ROLE,
    SECRET,
    Json,
    namespace_of,
)

_RBAC = "rbac.authorization.k8s.io"


def _rule(group: str, resources: str, verbs: str) -> Json:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


RULES = {
    "ccm": [
        _rule("kubevirt.io", "virtualmachineinstances", "get list"),
        _rule("", "services", "get create update delete"),
    ],
    "csi": [
        _rule("cdi.kubevirt.io", "datavolumes", "get create delete"),
        _rule("kubevirt.io", "virtualmachines virtualmachineinstances", "get list"),
        _rule(
            "subresources.kubevirt.io",
            "virtualmachines/addvolume virtualmachines/removevolume virtualmachineinstances/removevolume",
            "update",
        ),
        _rule("", "persistentvolumeclaims", "get"),
    ],
}


def of_controller(tenant: str, role: str, generation: int) -> tuple[Json, ...]:
    """Returns the objects in the order in which they are made. The last is the token.

    A token is valid for as long as its Secret exists, so a run that deletes the Secret revokes it.
    """
    token = SECRET.of_tenant(tenant, f"{role}-token-{generation}", type="kubernetes.io/service-account-token")
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": role}
    return (
        ACCOUNT.of_tenant(tenant, role, automountServiceAccountToken=False),
        ROLE.of_tenant(tenant, role, rules=RULES[role]),
        BINDING.of_tenant(
            tenant,
            role,
            roleRef={"apiGroup": _RBAC, "kind": "Role", "name": role},
            subjects=[{"kind": "ServiceAccount", "name": role, "namespace": namespace_of(tenant)}],
        ),
        token,
    )


def of_provisioner(tenant: str) -> Json:
    """It has no label, since it belongs to the namespace and outlasts a tenant that leaves volumes."""
    return {
        **BINDING.named(PROVISIONER_BINDING, namespace_of(tenant)),
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": NAMESPACE_ROLE},
        "subjects": [PROVISIONER],
    }
