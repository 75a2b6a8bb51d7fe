"""Finds what was deleted from a hosted control plane outside Tenantry, so that a run makes it again.

A full refresh cannot do that. It misses a release that has lost objects, and fails while the API is down.
"""

from contextlib import suppress

import yaml

from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.helm.releases import ReleaseId, records_of
from tenantry.clients.hosted.endpoint import EndpointService
from tenantry.clients.hosted.ownership import refuse_other_host, require_namespace
from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.components.type_tokens import HOSTED, RELEASE
from tenantry.fleet.document import LOADER
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant


def release_lost_parts(tenant: Tenant[SiteSettings], stored: StoredStack, *, is_restoring: bool) -> list[str]:
    """Deletes Helm's records of each release that lacks an object, and returns what the state must forget.

    The other objects stay, and the next install adopts them. Only a restore brings the namespace back.
    """
    parts = [each for each in stored.resources if f"{HOSTED}$kubernetes:" in each.urn]
    if not parts:
        return []
    kubeconfig, lost = hosting_kubeconfig(tenant), []
    if not is_restoring:
        require_namespace(kubeconfig, tenant.name)
    elif (former := stored.management_kubeconfig) and stored.ca:
        # The program would refuse too, but only once the state had forgotten the namespace.
        refuse_other_host(former, kubeconfig, tenant.name, stored.ca, is_restoring=True)
    with EndpointService(kubeconfig, tenant.name) as management:
        if management.annotations() is None:
            return [each.urn for each in parts]
        for each in (each for each in parts if each.type == RELEASE):
            release = ReleaseId(management.namespace, each.inputs["name"])
            if _lacks_objects(management, release):
                management.delete_release_records(*release, all_revisions=True)
                lost.append(each.urn)
    return lost


def uninstalled_releases(tenant: Tenant[SiteSettings], stored: StoredStack) -> list[str]:
    """Returns the releases of which Helm has no record, since a destroy would fail on them.

    Whatever is left of one goes with the namespace, which stays in the state.
    """
    releases = [each for each in stored.resources if each.type == RELEASE and f"{HOSTED}$" in each.urn]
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


def _lacks_objects(management: EndpointService, release: ReleaseId) -> bool:
    records = records_of(management, release)
    deployed = (yaml.load_all(each.manifest, LOADER) for each in records if each.is_deployed)
    objects = (release.owning(each) for documents in deployed for each in documents if each)
    return not records or any(management.get(each) is None for each in objects)
