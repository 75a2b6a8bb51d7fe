"""Edits a stack's deployment, which is the JSON that `pulumi stack export` prints. Nothing here does I/O."""

from collections.abc import Collection
from typing import Any

Deployment = dict[str, Any]


def without(deployment: Deployment, urns: Collection[str]) -> Deployment:
    """Returns the deployment without these resources, and without any other's reference to them.

    What depends on one of them stays. What cannot exist without it goes too: its children, whatever it is
    the provider of, and whatever is deleted with it.
    """
    dropped, kept = set(urns), []
    # Each resource is listed after all that it refers to.
    for resource in deployment.get("resources") or ():
        provider = resource.get("provider", "").rpartition("::")[0]
        if dropped & {resource["urn"], resource.get("parent"), resource.get("deletedWith"), provider}:
            dropped.add(resource["urn"])
        else:
            kept.append(_without_dependencies(resource, dropped))
    return {**deployment, "resources": kept}


def _without_dependencies(resource: dict[str, Any], dropped: Collection[str]) -> dict[str, Any]:
    def remaining(urns: list[str] | None) -> list[str]:
        return [urn for urn in urns or () if urn not in dropped]

    edited = dict(resource)
    if "dependencies" in resource:
        edited["dependencies"] = remaining(resource["dependencies"])
    if by_property := resource.get("propertyDependencies"):
        edited["propertyDependencies"] = {name: remaining(urns) for name, urns in by_property.items()}
    return edited
