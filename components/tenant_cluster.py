"""One tenant. The names and types of the resources under it are in users' state, so they never change."""

import os
from typing import Any

import pulumi

from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.components import add_ons
from tenantry.components.management import ManagementNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.readiness_gate import await_readiness
from tenantry.components.site import SiteComponentsArgs
from tenantry.components.talos_cluster import TalosCluster, restoring
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.fleet_file import TIMEOUT_VARIABLE
from tenantry.provider import talos
from tenantry.sites import kind_of
from tenantry.sites.plans import SitePlan


class TenantCluster(pulumi.ComponentResource):
    def __init__(self, plan: SitePlan) -> None:
        tenant = plan.cluster.tenant
        timeout = tenant.fleet.timeout(os.environ.get(TIMEOUT_VARIABLE))
        kubeconfig = management_kubeconfig(tenant)
        super().__init__("tenantry:index:TenantCluster", tenant.name)

        secrets = OwnResource(
            talos.Secrets,
            "secrets",
            pulumi.ResourceOptions(parent=self),
            tenant=tenant.name,
            site=tenant.spec.site,
            site_address=plan.cluster.site_address,
            contract=plan.cluster.contract,
            recorded_ca=plan.cluster.recorded_ca or "",
            **restoring(plan.cluster),
        )
        software = OwnResource(
            talos.Software,
            "software",
            pulumi.ResourceOptions(parent=self),
            secrets=secrets.output("bundle"),
            talos=str(tenant.settings.talos),
            kubernetes=str(tenant.settings.kubernetes),
            addresses=[str(machine.address) for machine in plan.cluster.machines],
            endpoint=plan.cluster.endpoint,
            networks={
                "the API's address": str(plan.cluster.vip),
                "podSubnet": str(tenant.settings.pod_subnet),
                "serviceSubnet": str(tenant.settings.service_subnet),
                "cni": tenant.settings.cni,
            },
            is_unborn=plan.cluster.never_bootstrapped,
        )
        foundation = [secrets, software, *self._schematic(plan, software)]
        site = kind_of(tenant.site).declare(
            plan, SiteComponentsArgs(self, foundation, secrets.output("fingerprint"))
        )
        cluster = TalosCluster(plan.cluster, secrets, foundation, site.machines, timeout, self)
        add_ons.revoke_at_once(plan.cluster, cluster, software)
        installed: list[pulumi.CustomResource] = [*add_ons.install(plan.cluster, cluster, self)]
        if kubeconfig:
            installed += site.install_controllers(
                cluster, ManagementNamespace(tenant.name, kubeconfig, software, self)
            )
        await_readiness(plan.cluster, cluster, installed, site.problems, kubeconfig, timeout)

        self.outputs: dict[str, Any] = {
            "endpoint": plan.cluster.endpoint,
            "nodes": {
                machine.name: {
                    "pool": machine.pool,
                    "address": str(machine.address),
                    **site.details(machine.name),
                }
                for machine in plan.cluster.machines
            },
            "kubeconfig": pulumi.Output.secret(cluster.kubeconfig),
            "talosconfig": pulumi.Output.secret(cluster.talosconfig),
        }
        self.register_outputs({})

    def _schematic(self, plan: SitePlan, after: OwnResource) -> list[OwnResource]:
        """Every factory knows the schematic without extensions."""
        extensions = Schematic.for_extensions(plan.cluster.tenant.settings.extensions).extensions
        if not extensions:
            return []
        options = pulumi.ResourceOptions(parent=self, depends_on=[after])
        factory = plan.cluster.image_factory
        return [
            OwnResource(talos.Schematic, "extensions", options, factory=factory, extensions=list(extensions))
        ]
