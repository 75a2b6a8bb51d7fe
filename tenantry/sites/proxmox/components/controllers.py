"""The CCM and the CSI driver. What holds a Proxmox token runs in the management cluster."""

from collections.abc import Sequence
from dataclasses import replace

import pulumi

from tenantry.clients.connections import certificates_in
from tenantry.components.checks import checked
from tenantry.components.component import ChildComponent, Component
from tenantry.components.management import ManagementNamespace
from tenantry.components.releases import PACKAGE, release
from tenantry.components.talos_cluster import TalosCluster
from tenantry.sites.proxmox.api import read_back
from tenantry.sites.proxmox.components.scope import ControllerLogin
from tenantry.sites.proxmox.plan import workloads
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.release_values import controller_values, node_plugin_values

_CHARTS = PACKAGE / "sites" / "proxmox" / "charts"


class _Controller(ChildComponent):
    releases: list[pulumi.CustomResource]

    def _run_in_management(
        self,
        name: str,
        plan: ProxmoxPlan,
        login: ControllerLogin,
        cluster: TalosCluster,
        namespace: ManagementNamespace,
        after: pulumi.Input[Sequence[pulumi.Resource]],
    ) -> pulumi.CustomResource:
        role, ca_file = login.identity.controller, plan.tenant.site.ca_file
        credentials = {
            "token": login.token,
            "kubeconfig": cluster.kubeconfig_for(workloads.kubernetes_user(role), self),
            "ca": "".join(certificates_in(ca_file)) if ca_file else "",
        }
        destinations = cluster.addressed.apply(
            lambda each: controller_values(replace(plan, cluster=each), role)["destinations"]
        )
        values = {**controller_values(plan, role), "destinations": destinations, "credentials": credentials}
        options = namespace.inside(self).merge(pulumi.ResourceOptions(depends_on=after))
        return release(name, _CHARTS / "controller", namespace.name, values, self, options)


class CloudController(_Controller):
    def __init__(
        self,
        plan: ProxmoxPlan,
        login: ControllerLogin,
        vms: Sequence[pulumi.CustomResource],
        cluster: TalosCluster,
        namespace: ManagementNamespace,
        parent: Component,
    ) -> None:
        super().__init__("tenantry:proxmox:CloudController", "ccm", parent)
        values = {"user": workloads.kubernetes_user("ccm")}
        rbac = release(
            workloads.CCM_ACCESS,
            _CHARTS / "ccm-access",
            workloads.TENANT_NAMESPACE,
            values,
            self,
            cluster.inside(self),
        )

        def check(token: str) -> None:
            read_back.check_rights(plan, login.identity, token)
            read_back.check_token_sees_every_vm(plan, token)

        safe_to_start = checked([*login.acls, *vms, rbac], check, login.token)
        self.releases = [
            self._run_in_management(workloads.CCM, plan, login, cluster, namespace, safe_to_start)
        ]
        self.register_outputs({})


class StorageDriver(_Controller):
    def __init__(
        self,
        plan: ProxmoxPlan,
        login: ControllerLogin,
        cluster: TalosCluster,
        namespace: ManagementNamespace,
        parent: Component,
    ) -> None:
        super().__init__("tenantry:proxmox:StorageDriver", "csi", parent)
        values, options = node_plugin_values(plan), cluster.inside(self)
        node_plugin = release(
            workloads.CSI_NODE, _CHARTS / "csi-node", workloads.TENANT_NAMESPACE, values, self, options
        )

        def check(token: str) -> None:
            read_back.check_rights(plan, login.identity, token)

        granted = checked([*login.acls, node_plugin], check, login.token)
        self.releases = [
            self._run_in_management(workloads.CSI_CONTROLLER, plan, login, cluster, namespace, granted)
        ]
        self.register_outputs({})
