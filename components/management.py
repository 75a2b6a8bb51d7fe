"""The tenant's namespaces in the management cluster. In this module's own, its controllers run."""

from collections.abc import Mapping

import pulumi

from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent, Component
from tenantry.components.kubernetes_provider import kubernetes_provider
from tenantry.fleet.health.readiness import management_namespace

_LABELS = {"app.kubernetes.io/part-of": "tenantry", "pod-security.kubernetes.io/enforce": "restricted"}


class RestrictedNamespace:
    """Declares a namespace that admits only unprivileged pods, and a provider for its cluster."""

    def __init__(
        self,
        name: str,
        kubeconfig: str,
        after: DependsOn,
        parent: Component,
        annotations: Mapping[str, pulumi.Input[str]] | None = None,
        host: DependsOn = (),
    ) -> None:
        """`host` is what must accept the kubeconfig before the provider stores it."""
        self.name = name
        self._kubernetes = kubernetes_provider("management", kubeconfig, parent, host)
        metadata = {"name": name, "labels": _LABELS, **({"annotations": annotations} if annotations else {})}
        # The SDK's class for it would import all of core/v1, which takes half a second.
        self.resource = pulumi.CustomResource(
            "kubernetes:core/v1:Namespace",
            parent.child_name(name),
            {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata},
            opts=pulumi.ResourceOptions(parent=parent, provider=self._kubernetes, depends_on=after),
        )

    def inside(self, parent: Component) -> pulumi.ResourceOptions:
        """Returns the options for an object in the namespace."""
        return pulumi.ResourceOptions(parent=parent, provider=self._kubernetes, depends_on=[self.resource])


class ManagementNamespace(ChildComponent):
    def __init__(
        self, tenant: str, kubeconfig: str, after: pulumi.Resource, parent: Component, host: DependsOn = ()
    ) -> None:
        super().__init__("tenantry:index:ManagementNamespace", "management", parent)
        self.name = management_namespace(tenant)
        self.inside = RestrictedNamespace(self.name, kubeconfig, [after], self, host=host).inside
        self.register_outputs({})
