"""Searches a tenant's cluster for a site's credentials. A finding names the object, never the secret."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tenantry.clients.kubernetes.client import Kubernetes, same_cluster
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.fleet import secret_scanning
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, ok, unverified
from tenantry.fleet.health.readiness import management_namespace
from tenantry.sites.reports import GrantedSecret

# The search has a time limit, because the tenant decides how much there is to read.
_MAX_SECONDS = 300


@dataclass(frozen=True, repr=False)
class CredentialSearch:
    """Searches clusters for the known secrets, and for anything in the form of a site's credential."""

    # Both map a secret's value to a description of it.
    site_secrets: Mapping[str, str]
    controller_secrets: Mapping[str, str]
    management_kubeconfig: str | None

    def search(self, kubeconfig: str, granted: Sequence[GrantedSecret] = ()) -> list[Finding]:
        """Reads every object of the cluster that could hold a secret, and reports those that do."""
        is_management = bool(
            self.management_kubeconfig and same_cluster(kubeconfig, self.management_kubeconfig)
        )
        found: list[Finding] = []
        count, deadline = 0, time.monotonic() + _MAX_SECONDS
        try:
            with Kubernetes(kubeconfig) as cluster:
                for kind, item in cluster.objects_that_could_hold_a_secret():
                    if time.monotonic() > deadline:
                        raise TenantryError(f"only {count} objects could be read in {_MAX_SECONDS} s")
                    count += 1
                    found += self._check_object(kind, item, is_management, granted)
        except TenantryError as error:
            return [*found, unverified("not-checked", f"whether its cluster holds a credential: {error}")]
        message = f"no hypervisor credential is in its {count} objects"
        if is_management:
            message += ", but for the controllers' own, since it is the management cluster"
        for namespace, release in sorted({(each.namespace, each.release) for each in granted}):
            message += f", but for the one that fleet.yaml grants to {namespace}/{release}"
        return found or [ok("credentials", message)]

    def search_objects(self, namespace: str, objects: Sequence[Json]) -> list[Finding]:
        """Reports those of a hosted control plane's objects that hold a credential. None is excused."""
        found = [each for item in objects for each in self._check_object(item["kind"], item, False, ())]
        return found or [ok("credentials", f"no hypervisor credential is in the namespace {namespace}")]

    def _check_object(
        self, kind: str, item: Json, is_management: bool, granted: Sequence[GrantedSecret]
    ) -> Iterator[Finding]:
        namespace = item["metadata"].get("namespace", "")
        all_secrets = {**self.site_secrets, **self.controller_secrets}
        # The management cluster is meant to hold the controllers' tokens, but never a site's own credential.
        is_controllers_secret = (
            is_management and kind == "Secret" and namespace.startswith(management_namespace(""))
        )
        known = self.site_secrets if is_controllers_secret else all_secrets
        # A grant never covers a site's own credential.
        excused = {each.secret for each in granted if _is_kept_in(each, kind, item)} - {*self.site_secrets}
        kinds = secret_scanning.find_hypervisor_credentials(
            item,
            {secret: what for secret, what in known.items() if secret not in excused},
            by_form=not is_controllers_secret,
        )
        if what := next(kinds, None):
            name = "/".join(filter(None, [namespace, item["metadata"]["name"]]))
            for secret in all_secrets:
                name = name.replace(secret, "[secret]")
            remedy = "revoke it, and delete the object"
            yield failed("credential-in-tenant", f"{kind} {one_line(name)} holds {what}; {remedy}")


def _is_kept_in(granted: GrantedSecret, kind: str, item: Json) -> bool:
    """Says whether the object is the release's Secret, or one of Helm's records of the release."""
    name = item["metadata"]["name"]
    is_named = name == granted.release or name.startswith(f"sh.helm.release.v1.{granted.release}.v")
    return kind == "Secret" and item["metadata"].get("namespace") == granted.namespace and is_named
