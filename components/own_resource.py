"""Declares a resource that Tenantry's own provider serves."""

from typing import Any

import pulumi

from tenantry.components.checks import DependsOn
from tenantry.components.component import Component
from tenantry.provider.resource import Resource
from tenantry.toolchain.pins import OWN_PLUGIN


class OwnResource(pulumi.CustomResource):
    def __init__(
        self, model: type[Resource], name: str, parent: Component, after: DependsOn = (), /, **inputs: Any
    ) -> None:
        # Pulumi gives a resource an output only for a property that it was declared with.
        properties = {**dict.fromkeys(model.model_fields), **inputs}
        options = parent.child_options(after).merge(pulumi.ResourceOptions(version=OWN_PLUGIN))
        if model.replaced_by:
            # Routine changes replace it, such as a rotation, also in a cluster that its user protects.
            options.protect = False
        super().__init__(model.type_token, parent.child_name(name), properties, options)

    def output(self, name: str) -> pulumi.Output[Any]:
        value: pulumi.Output[Any] = getattr(self, name)
        return value
