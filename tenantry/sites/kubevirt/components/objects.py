"""Declares objects in the host cluster."""

from typing import Any

import pulumi

from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent, Component
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.objects import Json

# With one manager, the run after a killed one takes an object over whole.
_APPLIED = {"pulumi.com/patchFieldManager": "tenantry", "pulumi.com/patchForce": "true"}
# The plugin would wait for a Service's VM, which needs the address first. Our own waits say what is wrong.
_NOT_AWAITED = (objects.SERVICE, objects.QUOTA)


class HostObjects(ChildComponent):
    """A group of objects in the tenant's namespace."""

    def __init__(self, title: str, parent: Component, provider: pulumi.ProviderResource) -> None:
        super().__init__(f"tenantry:kubevirt:{title}", title.lower(), parent)
        self._kubernetes = provider

    def declare(self, manifest: Json, after: DependsOn, **options: Any) -> pulumi.CustomResource:
        """The SDK's classes would import whole API groups, which takes seconds."""
        kind, metadata = objects.DECLARED_BY_NAME[manifest["kind"]], manifest["metadata"]
        annotations = {**metadata.get("annotations", {}), **_APPLIED}
        if kind in _NOT_AWAITED:
            annotations["pulumi.com/skipAwait"] = "true"
        if kind != objects.VM:
            annotations["pulumi.com/deletionPropagationPolicy"] = "background"
        properties = {**manifest, "metadata": {**metadata, "annotations": annotations}}
        if kind == objects.SECRET:
            # Pulumi gives a resource an output only for a property that it was declared with.
            properties.setdefault("data", None)
            options["additional_secret_outputs"] = ["data"]
        own = pulumi.ResourceOptions(provider=self._kubernetes, **options)
        name = self.child_name(metadata["name"])
        return pulumi.CustomResource(kind.pulumi_type, name, properties, self.child_options(after).merge(own))
