"""The CCM and the CSI driver. Whatever can change the tenant's project runs in the management cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi

from tenantry.components.component import ChildComponent, Component
from tenantry.components.management import ManagementNamespace
from tenantry.components.releases import PACKAGE, release
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.plan.external_services import ExternalServer
from tenantry.sites.cloud.plan import workloads
from tenantry.sites.cloud.plan.model import CloudTenant
from tenantry.sites.cloud.plan.workloads import Drivers

_CHARTS = PACKAGE / "sites" / "cloud" / "charts"

# A credential's files, by their names in `CREDENTIALS_FOLDER`. Each content must be a secret.
Files = Mapping[str, pulumi.Input[str]]


@dataclass(frozen=True, kw_only=True)
class CloudControllers:
    tenant: CloudTenant
    drivers: Drivers
    # The cloud's APIs, and the tenant's. The controllers can dial nothing else.
    servers: Sequence[ExternalServer]
    api_address: pulumi.Input[str]
    # What else they may dial, as entries of the chart's `destinations`.
    further_destinations: Sequence[Mapping[str, Any]] = ()
    # By role.
    credentials: Mapping[str, Files]
    # These enter the tenant's cluster.
    node_credentials: Files = field(default_factory=dict)
    # Files that keep the content that the state has for them.
    unchanged_files: Sequence[str] = ()

    def install(
        self, cluster: TalosCluster, namespace: ManagementNamespace, parent: Component
    ) -> list[pulumi.CustomResource]:
        """Declares the tenant's controllers, and returns what the readiness gate must wait for."""
        installed = []
        for role in workloads.roles_of(self.tenant):
            title = "CloudController" if role == "ccm" else "StorageDriver"
            group = ChildComponent(f"tenantry:{self.tenant.site.kind}:{title}", role, parent)
            inside = self._inside_tenant(role, cluster, group)
            installed.append(self._in_management(role, cluster, namespace, group, inside))
            group.register_outputs({})
        return installed

    def _inside_tenant(self, role: str, cluster: TalosCluster, parent: Component) -> pulumi.CustomResource:
        values: dict[str, Any]
        if role == "ccm":
            name, chart = self.drivers.access_release, "ccm-access"
            values = workloads.access_values(self.drivers)
        else:
            name, chart = self.drivers.node_release, "csi-node"
            values = workloads.node_plugin_values(self.tenant, self.drivers)
            values |= {"credentials": dict(self.node_credentials)} if self.node_credentials else {}
        ignored = self._ignored if "credentials" in values else None
        options = cluster.inside(parent).merge(pulumi.ResourceOptions(ignore_changes=ignored))
        return release(name, _CHARTS / chart, workloads.TENANT_NAMESPACE, values, parent, options)

    @property
    def _ignored(self) -> list[str] | None:
        return [f"values.credentials.{name}" for name in self.unchanged_files] or None

    def _in_management(
        self,
        role: str,
        cluster: TalosCluster,
        namespace: ManagementNamespace,
        parent: Component,
        after: pulumi.Resource,
    ) -> pulumi.CustomResource:
        values = {
            **workloads.controller_values(self.tenant, self.drivers, role),
            "destinations": pulumi.Output.from_input(self.api_address).apply(
                lambda address: [
                    *workloads.destinations(self.tenant, self.servers, address),
                    *self.further_destinations,
                ]
            ),
            "credentials": {
                **self.credentials[role],
                "kubeconfig": cluster.kubeconfig_for(workloads.kubernetes_user(role), parent),
            },
        }
        options = namespace.inside(parent).merge(
            pulumi.ResourceOptions(depends_on=[after], ignore_changes=self._ignored)
        )
        return release(
            workloads.RELEASES[role], _CHARTS / "controller", namespace.name, values, parent, options
        )
