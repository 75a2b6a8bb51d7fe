"""Switches one of a tenant's VMs off and on. Only one that is in its pool, and bears its mark."""

from dataclasses import dataclass
from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import GIB
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, login_for
from tenantry.sites.proxmox.api.leftovers import delete_vm
from tenantry.sites.proxmox.api.snapshots import find_pool, read_config
from tenantry.sites.proxmox.plan import access, ledger
from tenantry.sites.proxmox.plan.snapshot import Guest, VmConfig
from tenantry.sites.proxmox.plan.vms import BOOT_DISK
from tenantry.sites.proxmox.settings import ProxmoxSettings

# Of the options that wait for a start, those that Tenantry changes.
_AWAITED = ("cores", "sockets", "memory", "cpu", "agent")
_SHUTDOWN_SECONDS = 180


@dataclass(frozen=True)
class Vm:
    api: Proxmox
    member: Row
    config: VmConfig

    @classmethod
    def of(cls, api: Proxmox, tenant: str, vmid: int) -> Self:
        members = (find_pool(api, access.pool_id(tenant)) or {}).get("members", ())
        member = next((each for each in members if each.get("vmid") == vmid), None)
        config = member and read_config(api, Guest(vmid, member["node"], None, ""))
        if not (member and config and access.bears_mark(config.description, tenant)):
            raise TenantryError(
                f"VM {vmid} is not in the pool, or lacks the mark. If it was deleted, use --refresh."
            )
        return cls(api, member, config)

    @property
    def _path(self) -> str:
        return f"/nodes/{self.member['node']}/qemu/{self.member['vmid']}"

    def is_outdated(self, size: Size) -> bool:
        waiting = (
            row["key"]
            for row in self.api.get(f"{self._path}/pending")
            if "pending" in row or row.get("delete")
        )
        return self.config.disk < size.disk or any(key in _AWAITED for key in waiting)

    def shut_down(self) -> None:
        task = self.api.post(f"{self._path}/status/shutdown", timeout=_SHUTDOWN_SECONDS, forceStop=1)
        self.api.finish(task, f"shut down VM {self.member['vmid']}")

    def start(self, disk: int = 0) -> None:
        """Talos takes up new space at boot. So a disk grows only here, just before one."""
        if self._is_running():
            return
        if self.config.disk < disk:
            task = self.api.put(f"{self._path}/resize", disk=BOOT_DISK, size=f"{disk // GIB}G")
            self.api.finish(task, f"grow the boot disk of VM {self.member['vmid']}")
        try:
            self.api.finish(self.api.post(f"{self._path}/status/start"), f"start VM {self.member['vmid']}")
        except ProxmoxError:
            if not self._is_running():
                raise

    def _is_running(self) -> bool:
        return bool(self.api.get(f"{self._path}/status/current")["status"] != "stopped")


def start(tenant: Tenant[ProxmoxSettings], node: str) -> None:
    _vm_of(tenant, node).start()


def discard(tenant: Tenant[ProxmoxSettings], node: str, progress: Progress) -> None:
    vm = _vm_of(tenant, node)
    delete_vm(vm.api, vm.member, tenant.name, progress)


def _vm_of(tenant: Tenant[ProxmoxSettings], node: str) -> Vm:
    api = Proxmox(login_for(tenant.site))
    pool = find_pool(api, access.pool_id(tenant.name)) or {}
    return Vm.of(api, tenant.name, ledger.decode(pool.get("comment", ""), tenant.name).vmids.get(node, 0))
