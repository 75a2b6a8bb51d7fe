"""Starts, stops, resizes and deletes a tenant's VMs: only those in its pool that bear its mark."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import GIB
from tenantry.sites.machines import Machines
from tenantry.sites.proxmox.api import power
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row
from tenantry.sites.proxmox.api.leftovers import delete_vm
from tenantry.sites.proxmox.api.snapshots import find_pool, read_config
from tenantry.sites.proxmox.plan import access, ledger
from tenantry.sites.proxmox.plan.snapshot import Guest, VmConfig
from tenantry.sites.proxmox.plan.vms import BOOT_DISK

# Of the options that wait for a start, those that Tenantry changes.
_RESTART_OPTIONS = ("cores", "sockets", "memory", "cpu", "agent")


@dataclass(frozen=True)
class Vm:
    """Is one VM that has been shown to be the tenant's."""

    api: Proxmox
    member: Row
    config: VmConfig

    @classmethod
    def of(cls, api: Proxmox, tenant: str, vmid: int) -> Self:
        """Looks the VM up, and refuses one that is outside the tenant's pool or lacks its mark."""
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

    def needs_resize(self, size: Size) -> bool:
        """Says whether its disk is too small, or a change of its hardware waits for a start."""
        waiting = (
            row["key"]
            for row in self.api.get(f"{self._path}/pending")
            if "pending" in row or row.get("delete")
        )
        return self.config.disk < size.disk or any(key in _RESTART_OPTIONS for key in waiting)

    def shut_down(self) -> None:
        power.shut_down(self.api, self.member)

    def power_off(self) -> None:
        power.power_off(self.api, self.member)

    def describe(self) -> dict[str, object]:
        host, vmid = self.member["node"], str(self.member["vmid"])
        tasks = [row for row in self.api.get("/cluster/tasks") if str(row.get("id")) == vmid]
        # Those before its create are of a former VM with this VMID.
        created = max((row["starttime"] for row in tasks if row["type"] == "qmcreate"), default=0)
        return {
            "status": self.api.get(f"{self._path}/status/current"),
            "config": self.config.options,
            "host": [row for row in self.api.get("/nodes") if row["node"] == host],
            "tasks": [row for row in tasks if row["starttime"] >= created],
        }

    def start(self, disk: int = 0) -> None:
        """Starts the VM unless it runs, after growing its boot disk to `disk` bytes.

        Talos takes up new space at boot, so a disk grows only here, just before one.
        """
        if self._is_running():
            return
        if self.config.disk < disk:
            task = self.api.put(f"{self._path}/resize", disk=BOOT_DISK, size=f"{disk // GIB}G")
            self.api.wait_for_task(task, f"grow the boot disk of VM {self.member['vmid']}")
        try:
            power.start(self.api, self.member)
        except ProxmoxError:
            if not self._is_running():
                raise

    def _is_running(self) -> bool:
        return bool(self.api.get(f"{self._path}/status/current")["status"] != "stopped")


@dataclass(frozen=True)
class ProxmoxMachines(Machines):
    """Implements `Machines` for Proxmox, where a handle is a VMID."""

    api: Proxmox
    tenant: str

    def handle_of(self, node: str) -> str:
        if (vmid := self._ledger().vmids.get(node)) is None:
            raise TenantryError(f"The ledger of {self.tenant} has no node {node}.")
        return str(vmid)

    def needs_resize(self, handle: str, size: Size) -> bool:
        return self._vm(handle).needs_resize(size)

    def stop(self, handle: str) -> None:
        self._vm(handle).shut_down()

    def power_off(self, handle: str) -> None:
        self._vm(handle).power_off()

    def describe(self, handle: str) -> Mapping[str, object]:
        return self._vm(handle).describe()

    def start(self, handle: str, size: Size | None = None) -> None:
        self._vm(handle).start(size.disk if size else 0)

    def delete(self, handle: str, progress: Progress) -> None:
        delete_vm(self.api, self._vm(handle).member, self.tenant, progress)

    def mark_bootstrapped(self) -> None:
        pool = access.pool_id(self.tenant)
        if (before := self._ledger()).never_bootstrapped:
            self.api.put("/pools", poolid=pool, comment=before.encode())
            if self._ledger().never_bootstrapped:
                raise TenantryError(f"Proxmox accepted the ledger of pool {pool}, but does not show it.")

    def _ledger(self) -> ledger.Ledger:
        pool = find_pool(self.api, access.pool_id(self.tenant)) or {}
        return ledger.decode(pool.get("comment", ""), self.tenant)

    def _vm(self, handle: str) -> Vm:
        return Vm.of(self.api, self.tenant, int(handle))
