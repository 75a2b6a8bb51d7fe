"""Gets an add-on's manifests through Helm as `kubectl apply` would deliver them.

Each object is one string among the values of the chart `charts/manifests`, which prints it. Those strings
are in users' state, so an object that needs nothing special keeps its spelling.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tenantry.fleet.schema.add_ons import merged

Manifest = Mapping[str, Any]

MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
KEEP = {"helm.sh/resource-policy": "keep"}

_SURROGATE_PAIR_OR_ESCAPE = re.compile(r"(\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\.")


def to_apply(
    manifests: Sequence[Manifest], namespace: str, levels: Mapping[str, str]
) -> tuple[Manifest, ...]:
    """Keeps the last of each object, and gives a Namespace its Pod Security level, if `levels` has one."""

    def identity(manifest: Manifest) -> tuple[str, ...]:
        return *kind_of(manifest), str(manifest["metadata"].get("namespace") or namespace), name_of(manifest)

    def with_level(manifest: Manifest) -> Manifest:
        if is_namespace(manifest) and (level := levels.get(name_of(manifest))):
            return merged(manifest, {"metadata": {"labels": {POD_SECURITY_LABEL: level}}})
        return manifest

    return tuple({identity(each): with_level(each) for each in manifests}.values())


def chart_values(manifests: Sequence[Manifest]) -> dict[str, Any]:
    return {"objects": [as_text(each) for each in manifests]}


def as_text(manifest: Manifest) -> str:
    """Returns what the chart prints for an object."""
    annotations = metadata_of(manifest, "annotations")
    if "helm.sh/hook" in annotations:
        # Helm would run it as a hook, or never create it. It reads no annotation inside a list.
        policy = {"metadata": {"annotations": KEEP}} if KEEP.items() <= annotations.items() else {}
        manifest = {"apiVersion": "v1", "kind": "List", **policy, "items": [manifest]}
    # Helm cuts these words out of whatever a chart prints.
    return json_for_helm(manifest).replace("<no value>", r"\u003cno value>")


def json_for_helm(data: Any) -> str:
    """Returns JSON that means the same to a YAML parser, which knows no pairs of escaped surrogates."""
    return _SURROGATE_PAIR_OR_ESCAPE.sub(
        lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], json.dumps(data)
    )


def kind_of(manifest: Manifest) -> tuple[str, str]:
    """Returns an object's group and kind."""
    return str(manifest["apiVersion"]).rpartition("/")[0], str(manifest["kind"])


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def metadata_of(manifest: Manifest, part: str) -> Mapping[str, Any]:
    """Returns an object's `labels` or `annotations`."""
    found = manifest["metadata"].get(part)
    return found if isinstance(found, Mapping) else {}


def is_namespace(manifest: Manifest) -> bool:
    return (manifest.get("apiVersion"), manifest.get("kind")) == ("v1", "Namespace")


def kind_defined_by(manifest: Manifest) -> tuple[str, str] | None:
    """Returns the group and the kind of a CustomResourceDefinition."""
    match manifest:
        case {
            "kind": "CustomResourceDefinition",
            "spec": {"group": str(group), "names": {"kind": str(kind)}},
        }:
            return group, kind
    return None
