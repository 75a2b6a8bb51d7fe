"""Restarts the workloads among a tenant's manifests when a secret that their pods read has changed.

Kubernetes gives a running container no new environment. So the pod template gets an annotation, as it does
from `kubectl rollout restart`. A workload whose secrets have never changed stays exactly as it was written.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenantry.fleet.plan.machine_config import value_at
from tenantry.fleet.schema.add_ons import Installation, merged
from tenantry.fleet.secret_references import names_in

ANNOTATION = "tenantry/secrets-revision"

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
# The keys under which a pod names an object that it reads, with that object's kind.
_READS = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "Secret"),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "ConfigMap"),
}


def with_restarts(
    release: Installation, so_far: Sequence[Installation], revisions: Mapping[str, int]
) -> tuple[Mapping[str, Any], ...]:
    """Returns the release's manifests, with each workload's pods marked with their secrets' last revision.

    `so_far` are the releases that are applied up to and including this one.
    """
    changed = {
        (manifest.get("kind"), _namespace(manifest, each), str(value_at(manifest, "metadata.name"))): revision
        for each in so_far
        for manifest in each.manifests
        if manifest.get("kind") in _READS.values()
        and (revision := max((revisions.get(name, 0) for name in names_in(manifest)), default=0))
    }

    def marked(manifest: Mapping[str, Any]) -> Mapping[str, Any]:
        if not (changed and manifest.get("kind") in _WORKLOADS):
            return manifest
        namespace, read = _namespace(manifest, release), _objects_read(value_at(manifest, "spec.template"))
        if not (revision := max((changed.get((kind, namespace, name), 0) for kind, name in read), default=0)):
            return manifest
        return merged(
            manifest, {"spec": {"template": {"metadata": {"annotations": {ANNOTATION: str(revision)}}}}}
        )

    return tuple(map(marked, release.manifests))


def _namespace(manifest: Mapping[str, Any], release: Installation) -> str:
    return str(value_at(manifest, "metadata.namespace") or release.namespace)


def _objects_read(part: object) -> Iterator[tuple[str, str]]:
    """Yields the kind and name of each Secret and ConfigMap that a part of a pod template names."""
    if isinstance(part, list):
        for each in part:
            yield from _objects_read(each)
    elif isinstance(part, dict):
        for key, value in part.items():
            if key in _READS and isinstance(value, dict):
                yield _READS[key], str(value.get("name") or value.get("secretName"))
            else:
                yield from _objects_read(value)
