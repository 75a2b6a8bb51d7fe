"""The tenant's namespace in the management cluster, where its controllers run."""

import pulumi

from tenantry.components.component import ChildComponent, Component
from tenantry.components.kubernetes_provider import kubernetes_provider
from tenantry.fleet.health.readiness import management_namespace


class ManagementNamespace(ChildComponent):
    def __init__(self, tenant: str, kubeconfig: str, after: pulumi.Resource, parent: Component) -> None:
        super().__init__("tenantry:index:ManagementNamespace", "management", parent)
        self.name = management_namespace(tenant)
        self._kubernetes = kubernetes_provider("management", kubeconfig, self)
        labels = {"app.kubernetes.io/part-of": "tenantry", "pod-security.kubernetes.io/enforce": "restricted"}
        # The SDK's class for it would import all of core/v1, which takes half a second.
        self._namespace = pulumi.CustomResource(
            "kubernetes:core/v1:Namespace",
            self.child_name(self.name),
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}},
            opts=pulumi.ResourceOptions(parent=self, provider=self._kubernetes, depends_on=[after]),
        )
        self.register_outputs({})

    def inside(self, parent: Component) -> pulumi.ResourceOptions:
        """Returns the options for an object in the namespace."""
        return pulumi.ResourceOptions(parent=parent, provider=self._kubernetes, depends_on=[self._namespace])
