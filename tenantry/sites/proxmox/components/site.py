"""Wires a Proxmox tenant together: scope, images, VMs, then controllers."""

from collections.abc import Mapping

import pulumi

from tenantry.clients.waiting import Progress
from tenantry.components.checks import checked, progress_of
from tenantry.components.management import ManagementNamespace
from tenantry.components.site import SiteComponents, SiteComponentsArgs
from tenantry.components.talos_cluster import TalosCluster
from tenantry.sites.proxmox.api import images, leftovers, machines, read_back
from tenantry.sites.proxmox.components.controllers import CloudController, StorageDriver
from tenantry.sites.proxmox.components.node_pool import NodePool, download
from tenantry.sites.proxmox.components.scope import TenantScope
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan


class ProxmoxComponents(SiteComponents):
    def __init__(self, plan: ProxmoxPlan, args: SiteComponentsArgs) -> None:
        parent = args.parent
        self._plan = plan
        self._parent = parent
        self._scope = TenantScope(plan, args)
        # Each VM waits for its image, and so for this.
        prepared = checked([self._scope.pool], _prepare, plan, progress_of(parent))
        files = {
            image: download(plan, image, self._scope, parent, prepared)
            for image in dict.fromkeys(vm.image for vm in plan.vms)
        }
        pools = [NodePool(plan, name, self._scope, files, parent) for name in plan.tenant.virtual_pools]
        self._vms = [vm for pool in pools for vm in pool.vms]
        self._scope.guard(self._vms)
        firewalls = [firewall for pool in pools for firewall in pool.firewalls]
        # A hosted tenant may have no VM. The rollout still needs its ledger, and a static machine its image.
        super().__init__(
            checked([*self._vms, *firewalls], read_back.check_machines, plan) if self._vms else prepared
        )

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]:
        plan, logins = self._plan, self._scope.logins
        installed = CloudController(plan, logins["ccm"], self._vms, cluster, namespace, self._parent).releases
        if "csi" in logins:
            installed += StorageDriver(plan, logins["csi"], cluster, namespace, self._parent).releases
        return installed

    def problems(self) -> list[str]:
        return read_back.stopped_machines(self._plan)

    def details(self, node: str) -> Mapping[str, object]:
        return next(
            ({"vmid": vm.vmid, "host": vm.host} for vm in self._plan.vms if vm.machine.name == node), {}
        )


def _prepare(plan: ProxmoxPlan, progress: Progress) -> None:
    leftovers.delete_cloud_init_drives(plan, progress)
    images.prepare(plan, progress)
    machines.defer_nic_changes(plan)
