"""Looks through a tenant's cluster for a hypervisor credential. A finding names the object, not the text."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tenantry.clients.kubernetes.client import Kubernetes, same_cluster
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.fleet import secret_scanning
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, ok, unverified
from tenantry.fleet.health.readiness import management_namespace

# The tenant decides how much there is to read.
_MOST_SECONDS = 300


@dataclass(frozen=True, repr=False)
class CredentialSearch:
    # What each secret is, by its value.
    of_sites: Mapping[str, str]
    of_controllers: Mapping[str, str]
    management_kubeconfig: str | None

    def search(self, kubeconfig: str) -> list[Finding]:
        is_management = bool(
            self.management_kubeconfig and same_cluster(kubeconfig, self.management_kubeconfig)
        )
        found: list[Finding] = []
        count, deadline = 0, time.monotonic() + _MOST_SECONDS
        try:
            with Kubernetes(kubeconfig) as cluster:
                for kind, item in cluster.objects_that_could_hold_a_secret():
                    if time.monotonic() > deadline:
                        raise TenantryError(f"only {count} objects could be read in {_MOST_SECONDS} s")
                    count += 1
                    found += self._in_object(kind, item, is_management)
        except TenantryError as error:
            return [*found, unverified("not-checked", f"whether its cluster holds a credential: {error}")]
        but = ", but for the controllers' own, since it is the management cluster" * is_management
        return found or [ok("credentials", f"no hypervisor credential is in its {count} objects{but}")]

    def _in_object(self, kind: str, item: Json, is_management: bool) -> Iterator[Finding]:
        namespace, everyones = item["metadata"].get("namespace", ""), {**self.of_sites, **self.of_controllers}
        is_home = is_management and kind == "Secret" and namespace.startswith(management_namespace(""))
        kinds = secret_scanning.find_hypervisor_credentials(
            item, self.of_sites if is_home else everyones, by_form=not is_home
        )
        if what := next(kinds, None):
            name = "/".join(filter(None, [namespace, item["metadata"]["name"]]))
            for secret in everyones:
                name = name.replace(secret, "[secret]")
            remedy = "revoke it, and delete the object"
            yield failed("credential-in-tenant", f"{kind} {one_line(name)} holds {what}; {remedy}")
