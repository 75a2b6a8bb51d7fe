"""Declares a resource that Tenantry's own provider serves."""

from typing import Any

import pulumi

from tenantry.provider.resource import Resource
from tenantry.toolchain.pins import OWN_PLUGIN


class OwnResource(pulumi.CustomResource):
    def __init__(
        self, kind: type[Resource], name: str, options: pulumi.ResourceOptions, /, **inputs: Any
    ) -> None:
        properties = {**dict.fromkeys(kind.model_fields), **inputs}
        super().__init__(
            kind.type_token, name, properties, options.merge(pulumi.ResourceOptions(version=OWN_PLUGIN))
        )

    def output(self, name: str) -> pulumi.Output[Any]:
        value: pulumi.Output[Any] = getattr(self, name)
        return value
