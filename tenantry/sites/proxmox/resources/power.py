"""A rollout's way to the tenant's VMs."""

from tenantry.fleet.errors import TenantryError
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.rollout.power import Power
from tenantry.sites.proxmox.api.client import Proxmox
from tenantry.sites.proxmox.api.machines import Vm
from tenantry.sites.proxmox.api.snapshots import find_pool
from tenantry.sites.proxmox.plan import access, ledger
from tenantry.sites.proxmox.resources.on_site import api_at


class ProxmoxPower(Power):
    def is_outdated(self, node: NodeSpec) -> bool:
        return bool(node.handle) and self._vm(node).is_outdated(node.size)

    def switch_off(self, node: NodeSpec) -> None:
        self._vm(node).shut_down()

    def switch_on(self, node: NodeSpec) -> None:
        if node.handle:
            self._vm(node).start(node.size.disk)

    def note_birth(self) -> None:
        def recorded() -> ledger.Ledger:
            return ledger.decode((find_pool(self._api, pool) or {}).get("comment", ""), self.tenant)

        pool = access.pool_id(self.tenant)
        if (before := recorded()).unborn:
            self._api.put("/pools", poolid=pool, comment=before.encode())
            if recorded().unborn:
                raise TenantryError(f"Proxmox accepted the ledger of pool {pool}, but does not show it.")

    @property
    def _api(self) -> Proxmox:
        return api_at(self.settings["endpoint"], self.settings["insecure"] == "True", self.tenant)

    def _vm(self, node: NodeSpec) -> Vm:
        return Vm.of(self._api, self.tenant, int(node.handle))
