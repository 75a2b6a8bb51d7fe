"""The tenant's namespace in the management cluster, where its controllers run."""

import pulumi

from tenantry.components.talos_cluster import kubernetes_provider
from tenantry.fleet.health.readiness import management_namespace


class ManagementNamespace(pulumi.ComponentResource):
    def __init__(self, tenant: str, kubeconfig: str, after: pulumi.Resource, parent: pulumi.Resource) -> None:
        super().__init__(
            "tenantry:index:ManagementNamespace", "management", opts=pulumi.ResourceOptions(parent=parent)
        )
        self.name = management_namespace(tenant)
        self._kubernetes = kubernetes_provider("management", kubeconfig, self)
        labels = {"app.kubernetes.io/part-of": "tenantry", "pod-security.kubernetes.io/enforce": "restricted"}
        # The SDK's class for it would import all of core/v1, which takes half a second.
        self._namespace = pulumi.CustomResource(
            "kubernetes:core/v1:Namespace",
            self.name,
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}},
            opts=pulumi.ResourceOptions(parent=self, provider=self._kubernetes, depends_on=[after]),
        )
        self.register_outputs({})

    def inside(self, parent: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=parent, provider=self._kubernetes, depends_on=[self._namespace])
