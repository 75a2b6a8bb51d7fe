"""Readies a release for its uninstall."""

from tenantry.clients.helm import releases
from tenantry.clients.helm.keeping import keep_objects
from tenantry.clients.helm.releases import ReleaseId
from tenantry.clients.kubernetes.plain_objects import PlainObjects


def prepare_removal(api: PlainObjects, release: ReleaseId) -> bool:
    """Returns False if Helm has no record of the release, in which case its uninstall would fail."""
    keep_objects(api, [release.namespace])
    records = releases.records_of(api, release)
    for record in records:
        releases.rewrite(api, record, record.as_served(api.served_version))
    return bool(records)
