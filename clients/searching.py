"""Looks through a tenant's cluster for a hypervisor credential. A finding names the object, not the text."""

from collections.abc import Iterator, Mapping

from clients.kubernetes import Kubernetes
from clients.kubernetes_objects import Json, one_line
from fleet import credentials
from fleet.errors import TenantryError
from fleet.findings import Finding, failed, ok, unverified


def search(kubeconfig: str, known: Mapping[str, str]) -> list[Finding]:
    """`known` says what each secret is, by its value."""
    found: list[Finding] = []
    count = 0
    try:
        with Kubernetes(kubeconfig) as cluster:
            for kind, item in cluster.objects_that_could_hold_a_secret():
                count += 1
                found += _in_object(kind, item, known)
    except TenantryError as error:
        return [*found, unverified("not-checked", f"whether its cluster holds a credential: {error}")]
    return found or [ok("credentials", f"no hypervisor credential is in its cluster ({count} objects read)")]


def _in_object(kind: str, item: Json, known: Mapping[str, str]) -> Iterator[Finding]:
    if what := next(credentials.of_a_hypervisor(item, known), None):
        name = "/".join(filter(None, [item["metadata"].get("namespace"), item["metadata"]["name"]]))
        for secret in known:
            name = name.replace(secret, "[secret]")
        yield failed(
            "credential-in-tenant", f"{kind} {one_line(name)} holds {what}; revoke it, and delete the object"
        )
