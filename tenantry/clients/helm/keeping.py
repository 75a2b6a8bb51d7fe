"""Keeps Helm from deleting a namespace that an add-on lives in, or an object that is older than its add-on.

A namespace would take along the records of the releases in it, so that their uninstall fails, and whatever
else it holds. The policy goes into Helm's record and not into the release's values, since a chart's
templates cannot be edited, and a release that is in place must show no change.
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from tenantry.clients.helm import releases
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.plan.manifests import KEEP

BUILT_IN_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
# Marks an object that stays, also once the files no longer name it.
KEPT = {"tenantry/kept": "true"}

# Lists the marked objects that are not namespaces, since they cannot be searched for across kinds.
_ADOPTED = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "tenantry-adopted", "namespace": "kube-system"},
}
# A tenant can mark any number, and each costs the reading of a release's records.
_MOST_KEPT = 500


def namespace_named(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def is_kept(live: Json) -> bool:
    return bool(KEPT.items() <= live["metadata"].get("annotations", {}).items())


def mark_as_kept(api: PlainObjects, live: Json) -> None:
    if live["kind"] != "Namespace":
        place = [live["apiVersion"], live["kind"], *map(live["metadata"].get, ("namespace", "name"))]
        entry = {"data": {hashlib.sha256(str(place).encode()).hexdigest()[:16]: json.dumps(place)}}
        if api.get(_ADOPTED):
            api.patch(_ADOPTED, entry)
        else:
            api.create(_ADOPTED | entry)
    api.patch(live, {"metadata": {"annotations": KEPT}})


def keep_objects(api: PlainObjects, namespaces: Collection[str]) -> None:
    """Makes each release that holds one of these namespaces, or a marked object, leave it when it goes."""
    managed = list(releases.managed_objects(api, "v1", "Namespace"))
    in_use = [each for each in managed if each["metadata"]["name"] in namespaces]
    marked = [each for each in managed if is_kept(each) and each not in in_use]
    for live in (*in_use, *marked[:_MOST_KEPT], *islice(_adopted(api), _MOST_KEPT)):
        owner = releases.owner_of(live)
        holders = [each for each in releases.records_of(api, owner) if each.holds(live)] if owner else []
        # An upgrade that drops an object looks at the live one, and an uninstall at the record.
        if holders and not (KEEP | KEPT).items() <= live["metadata"]["annotations"].items():
            api.patch(live, {"metadata": {"annotations": KEEP | KEPT}})
        for record in holders:
            releases.rewrite(api, record, record.keeping(live))


def _adopted(api: PlainObjects) -> Iterator[Json]:
    for entry in (api.get(_ADOPTED) or {}).get("data", {}).values():
        with suppress(TypeError, ValueError, RecursionError):  # anyone may have edited the list
            version, kind, namespace, name = json.loads(entry)
            metadata = {"name": name, "namespace": namespace or ""}
            live = api.get({"apiVersion": version, "kind": kind, "metadata": metadata})
            if live and is_kept(live):
                yield live
