"""The base of Tenantry's component resources, which gives the resources below them their names.

A URN holds the types of a resource's ancestors, but only its own name. Two clusters in one stack would
therefore clash, so each resource's name starts with its cluster's, as in `globex/secrets`. The cluster that
is named after its stack goes without that prefix. Its names are the ones in every tenant's own stack, which
users have stored and the `tenantry` command reads.
"""

import pulumi

from tenantry.components.checks import DependsOn


class Component(pulumi.ComponentResource):
    _prefix: str

    def child_name(self, name: str) -> str:
        return f"{self._prefix}{name}"

    def child_options(self, after: DependsOn = ()) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=after)


class RootComponent(Component):
    """The component of a whole cluster."""

    def __init__(self, type_token: str, name: str, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(type_token, name, opts=opts)
        self._prefix = "" if name == pulumi.get_stack() else f"{name}/"


class ChildComponent(Component):
    """A part of a cluster."""

    def __init__(self, type_token: str, name: str, parent: Component) -> None:
        super().__init__(type_token, parent.child_name(name), opts=pulumi.ResourceOptions(parent=parent))
        self._prefix = parent.child_name("")
