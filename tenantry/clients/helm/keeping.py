"""Keeps Helm from deleting a namespace that an add-on lives in, or that was there before its add-on.

Deleting it would take along the records of the releases in it, so that their uninstall fails, and whatever
else it holds. The policy goes into Helm's record and not into the release's values, since a chart's
templates cannot be edited, and a release that is in place must show no change.
"""

from collections.abc import Collection

from tenantry.clients.helm import releases
from tenantry.clients.helm.records import KEEP
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.kubernetes.plain_objects import PlainObjects

BUILT_IN_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
# Marks a namespace that stays, also once the files no longer name it.
KEPT = {"tenantry/kept": "true"}


def namespace_named(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def keep_namespaces(api: PlainObjects, in_use: Collection[str]) -> None:
    """Makes each release that holds one of these namespaces, or a marked one, leave it when it goes."""
    for live in releases.managed_objects(api, "v1", "Namespace"):
        name, annotations = live["metadata"]["name"], live["metadata"].get("annotations", {}).items()
        if not ((owner := releases.owner_of(live)) and (name in in_use or KEPT.items() <= annotations)):
            continue
        holders = [each for each in releases.records_of(api, owner) if each.holds_namespace(name)]
        # An upgrade that drops an object looks at the live one, and an uninstall at the record.
        if holders and not (KEEP | KEPT).items() <= annotations:
            api.patch(live, {"metadata": {"annotations": KEEP | KEPT}})
        for record in holders:
            releases.rewrite(api, record, record.keeping_namespace(name))
