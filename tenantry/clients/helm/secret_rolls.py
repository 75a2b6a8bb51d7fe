"""Restarts the pods that use a release's Secret or ConfigMap once its content has changed.

Each such object notes two digests from when its users last started: of its live content, and of what the
release gave it. So the cluster itself says what is left to do after a killed run. Both must have changed,
since a controller may fill in a part, such as a certificate. A pod template, which more people may read, gets
no digest.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from tenantry.clients.helm import releases
from tenantry.clients.helm.releases import ReleaseId
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.kubernetes.plain_objects import PlainObjects

_IN_USE = "tenantry/content-in-use"
_RESTARTED_FOR = "tenantry/restarted-for"
# The keys under which a pod's spec refers to each kind.
_REFERRING_KEYS = {
    "Secret": ("secret", "secretRef", "secretKeyRef"),
    "ConfigMap": ("configMap", "configMapRef", "configMapKeyRef"),
}


def roll_users(api: PlainObjects, release: ReleaseId) -> bool:
    """Returns whether it restarted anything. It only notes an object that it sees for the first time."""
    newest = max(releases.records_of(api, release), key=lambda each: each.revision, default=None)
    unnoted, changed = [], []
    for kind in _REFERRING_KEYS:
        for live in releases.managed_objects(api, "v1", kind):
            if newest and releases.owner_of(live) == release:
                noted = live["metadata"]["annotations"].get(_IN_USE, "").split()
                digests = [_digest("live", live, live), _digest("given", live, newest.written(live) or live)]
                if not {*digests} & {*noted}:
                    unnoted.append((live, " ".join(digests)))
                    changed += [live] if noted else []
    restarted = False
    for namespace in {each["metadata"]["namespace"] for each in changed}:
        here = [each for each in changed if each["metadata"]["namespace"] == namespace]
        for kind in ("DaemonSet", "Deployment", "StatefulSet"):
            for workload in api.objects("apps/v1", kind, namespace):
                restarted |= _restart_if_it_uses(api, workload, here)
    for live, note in unnoted:
        api.patch(live, {"metadata": {"annotations": {_IN_USE: note}}})
    return restarted


def _restart_if_it_uses(api: PlainObjects, workload: Json, changed: list[Json]) -> bool:
    used = set(_references_in(workload["spec"]["template"]["spec"]))
    versions = [
        each["metadata"]["resourceVersion"]
        for each in changed
        if (each["kind"], each["metadata"]["name"]) in used
    ]
    if versions:
        annotations = {_RESTARTED_FOR: ",".join(versions)}
        api.patch(workload, {"spec": {"template": {"metadata": {"annotations": annotations}}}})
    return bool(versions)


def _references_in(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for kind, keys in _REFERRING_KEYS.items():
            for reference in (value[key] for key in keys if isinstance(value.get(key), dict)):
                yield kind, reference.get("name") or reference.get("secretName")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _references_in(each)


def _digest(label: str, live: Json, source: Json) -> str:
    content = [label, live["metadata"]["uid"], *map(source.get, ("data", "stringData", "binaryData"))]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
