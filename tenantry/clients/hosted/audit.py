"""Reads a hosted control plane's namespace for `audit`, and has NetworkPolicy proved again."""

import time
from dataclasses import replace
from typing import Any

from tenantry.clients.helm.records import Record
from tenantry.clients.helm.releases import ReleaseId, records_of
from tenantry.clients.hosted.isolation import NotEnforcedError, prove_enforcement
from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.clients.kubernetes.credential_search import CredentialSearch
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.document import value_in
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, ok, unverified
from tenantry.fleet.health.hosted import isolation
from tenantry.fleet.plan.hosted.names import CONTROL_PLANE_RELEASE, ENDPOINT_RELEASE, hosting_namespace
from tenantry.fleet.tenant import Tenant

_KINDS = {
    "NetworkPolicy": "networking.k8s.io/v1",
    **dict.fromkeys(("Deployment", "StatefulSet"), "apps/v1"),
    **dict.fromkeys(("Pod", "ConfigMap", "Secret"), "v1"),
}
_PROOF_SECONDS = 180


def audit_control_plane(tenant: Tenant[Any], search: CredentialSearch) -> list[Finding]:
    name = hosting_namespace(tenant.name)
    found: list[Finding] = []
    try:
        with PlainObjects(hosting_kubeconfig(tenant)) as management:
            namespace = management.get({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
            if namespace is None:
                raise TenantryError(f"the management cluster has no namespace {name}")
            objects = [
                each for kind, version in _KINDS.items() for each in management.objects(version, kind, name)
            ]
            found += search.search_objects(name, objects)
            found += _compared(management, tenant, namespace, objects)
            found.append(_enforcement(management, tenant))
    except TenantryError as error:
        found.append(unverified("not-checked", f"its hosted control plane: {error}"))
    return found


def _compared(
    management: PlainObjects, tenant: Tenant[Any], namespace: Json, objects: list[Json]
) -> list[Finding]:
    def deployed(name: str) -> Record:
        records = records_of(management, ReleaseId(hosting_namespace(tenant.name), name))
        if record := next((each for each in records if each.is_deployed), None):
            return record
        raise TenantryError(f"Helm has no release {name}; run: tenantry up {tenant.name} --refresh")

    servers, endpoint = deployed(CONTROL_PLANE_RELEASE), deployed(ENDPOINT_RELEASE)
    flags = value_in(servers.content, ("config", "flags")) or {}
    live = isolation.LiveNamespace(
        namespace, objects, lambda each: servers.written(each) or endpoint.written(each), flags
    )
    return [replace(each, message=one_line(each.message)) for each in isolation.findings(tenant, live)]


def _enforcement(management: PlainObjects, tenant: Tenant[Any]) -> Finding:
    try:
        prove_enforcement(
            management, tenant.name, tenant.hosting, time.time() + _PROOF_SECONDS, lambda _: None
        )
    except NotEnforcedError as error:
        return failed("hosted-enforcement", str(error))
    return ok("hosted-enforcement", "the management cluster has just shown that it enforces NetworkPolicy")
