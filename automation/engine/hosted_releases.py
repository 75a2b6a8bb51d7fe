"""Squares a stack's state with what the management cluster has of its control plane, before Pulumi runs.

A full refresh cannot do that. It misses a release that has lost objects, and fails while the API is down.
These steps come before the program's checks, so each makes sure itself whose namespace it writes to.
"""

from contextlib import suppress
from dataclasses import replace

import yaml

from tenantry.automation.engine.state.stored import StoredStack, is_in_management
from tenantry.clients.helm.releases import ReleaseId, records_of
from tenantry.clients.hosted import ownership
from tenantry.clients.hosted.endpoint import EndpointService
from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.components.type_tokens import HOSTED, RELEASE
from tenantry.fleet.document import LOADER
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.schema.add_ons import merged
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.provider import hosted
from tenantry.sites.state import StoredResource


def require_own_host(tenant: Tenant[SiteSettings], stored: StoredStack, *, is_restoring: bool) -> None:
    """Refuses another management cluster than the state's, and a namespace that is not the tenant's."""
    kubeconfig = _own_host(tenant, stored, is_restoring=is_restoring)
    ownership.refuse_strangers_namespace(kubeconfig, tenant.name, stored.ca or "")


def require_own_namespace_to_delete(name: str, stored: StoredStack) -> None:
    if _parts(stored) and (kubeconfig := stored.management_kubeconfig):
        ownership.refuse_to_delete_strangers_namespace(kubeconfig, name, stored.ca or "")


def dialling_on_delete(stored: StoredStack) -> list[str]:
    """Returns our own resources whose deletion asks the management cluster."""
    types = hosted.Etcd.type_token, hosted.Endpoint.type_token
    return [each.urn for each in stored.resources if each.type in types]


def release_lost_parts(tenant: Tenant[SiteSettings], stored: StoredStack, *, is_restoring: bool) -> list[str]:
    """Deletes Helm's records of each release that lacks an object, and returns what the state must forget.

    The other objects stay, and the next install adopts them. Only a restore brings the namespace back.
    """
    if not (parts := _parts(stored)):
        return []
    kubeconfig, lost = _own_host(tenant, stored, is_restoring=is_restoring), []
    with EndpointService(kubeconfig, tenant.name) as management:
        if not ownership.has_own_namespace(management, stored.ca or ""):
            if not is_restoring:
                raise ownership.lost_namespace_error(tenant.name)
            return [each.urn for each in (*parts, *_lost_controllers(management, tenant.name, stored))]
        for each in (each for each in parts if each.type == RELEASE):
            release = ReleaseId(management.namespace, each.inputs["name"])
            if _lacks_objects(management, release):
                management.delete_release_records(*release, all_revisions=True)
                lost.append(each.urn)
    return lost


def fail_killed_upgrade(kubeconfig: str, release: ReleaseId) -> None:
    """Records an upgrade that Helm did not end as a failed one, so that the next run upgrades again.

    It may have changed some objects. With its record deleted, a revert would change no input, and so leave
    them changed. A refresh reads the newest record, and no run asks for the version that this one gets.
    """
    failure = {"info": {"status": "failed"}, "chart": {"metadata": {"version": "0.0.0-killed"}}}
    with PlainObjects(kubeconfig) as management:
        for record in records_of(management, release):
            if record.status == "pending-upgrade":
                data = replace(record, content=merged(record.content, failure)).as_secret_data()
                secret = {"apiVersion": "v1", "kind": "Secret", "metadata": record.metadata}
                management.patch(secret, {"metadata": {"labels": {"status": "failed"}}, "data": data})


def uninstalled_releases(tenant: Tenant[SiteSettings], stored: StoredStack) -> list[str]:
    """Returns the releases of which Helm has no record, since a destroy would fail on them.

    Whatever is left of one goes with the namespace, which stays in the state.
    """
    releases = [each for each in _parts(stored) if each.type == RELEASE]
    if not releases:
        return []
    # The destroy itself uses the stored kubeconfig, and says what is wrong with that.
    with suppress(TenantryError), EndpointService(hosting_kubeconfig(tenant), tenant.name) as management:
        return [
            each.urn
            for each in releases
            if not records_of(management, ReleaseId(management.namespace, each.inputs["name"]))
        ]
    return []


def is_part(resource: StoredResource) -> bool:
    """Says whether it is the namespace of a hosted control plane, or a release in that."""
    return f"{HOSTED}$kubernetes:" in resource.urn


def _own_host(tenant: Tenant[SiteSettings], stored: StoredStack, *, is_restoring: bool) -> str:
    """Returns the management kubeconfig, and refuses one that leads to another cluster than the state's."""
    kubeconfig, ca = hosting_kubeconfig(tenant), stored.ca or ""
    if former := stored.management_kubeconfig:
        ownership.refuse_other_host(former, kubeconfig, tenant.name, ca, is_restoring=is_restoring)
    return kubeconfig


def _parts(stored: StoredStack) -> list[StoredResource]:
    return list(filter(is_part, stored.resources))


def _lost_controllers(management: EndpointService, name: str, stored: StoredStack) -> list[StoredResource]:
    """Another management cluster lacks these too, and the restore's gate would wait for them in vain."""
    if management.get(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": management_namespace(name)}}
    ):
        return []
    return [each for each in stored.resources if is_in_management(each) and not is_part(each)]


def _lacks_objects(management: EndpointService, release: ReleaseId) -> bool:
    records = records_of(management, release)
    deployed = (yaml.load_all(each.manifest, LOADER) for each in records if each.is_deployed)
    objects = (release.owning(each) for documents in deployed for each in documents if each)
    return not records or any(management.get(each) is None for each in objects)
