"""Starts, stops, resizes and deletes a tenant's VMs: only those in its pool that bear its mark."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import GIB
from tenantry.sites.machines import Machines
from tenantry.sites.proxmox.api import power
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, login_for
from tenantry.sites.proxmox.api.leftovers import delete_vm
from tenantry.sites.proxmox.api.snapshots import find_pool, read_config
from tenantry.sites.proxmox.plan import access, hardware, ledger
from tenantry.sites.proxmox.plan.ledger import RecordedDisk
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.snapshot import BOOT_DISK, Guest, VmConfig

# Of the options that wait for a start, those that Tenantry changes.
_RESTART_OPTIONS = re.compile(r"cores|sockets|memory|cpu|agent|machine|(net|hostpci)\d+")


@dataclass(frozen=True)
class Vm:
    """Is one VM that has been shown to be the tenant's."""

    api: Proxmox
    member: Row
    config: VmConfig
    tenant: str
    # Of its pool, which is the ledger.
    comment: str

    @classmethod
    def of(cls, api: Proxmox, tenant: str, vmid: int) -> Self:
        """Looks the VM up, and refuses one that is outside the tenant's pool or lacks its mark."""
        pool = find_pool(api, access.pool_id(tenant)) or {}
        member = next((each for each in pool.get("members", ()) if each.get("vmid") == vmid), None)
        config = member and read_config(api, Guest(vmid, member["node"], None, ""))
        if not (member and config and access.bears_mark(config.description, tenant)):
            raise TenantryError(
                f"VM {vmid} is not in the pool, or lacks the mark. If it was deleted, use --refresh."
            )
        return cls(api, member, config, tenant, pool.get("comment", ""))

    @property
    def _path(self) -> str:
        return f"/nodes/{self.member['node']}/qemu/{self.member['vmid']}"

    @property
    def _data_disks(self) -> tuple[RecordedDisk, ...]:
        """The data disks that the ledger gives it. Each run writes that before it touches a VM."""
        recorded = ledger.decode(self.comment, self.tenant)
        entries = (
            recorded.nodes[node] for node, vmid in recorded.vmids.items() if vmid == self.member["vmid"]
        )
        return next((entry.hardware.disks for entry in entries if not entry.retired), ())

    def needs_resize(self, size: Size) -> bool:
        """Says whether a disk is missing or too small, or a change of its hardware waits for a start."""
        waiting = (
            row["key"]
            for row in self.api.get(f"{self._path}/pending")
            if "pending" in row or row.get("delete")
        )
        lacks_space = self.config.disk < size.disk or any(
            hardware.lacking_disks(self._data_disks, self.config)
        )
        return lacks_space or any(map(_RESTART_OPTIONS.fullmatch, waiting))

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

    def start(self, size: Size | None = None) -> None:
        """Starts the VM unless it runs. Given a size, it first gets its disks as they should be.

        Talos takes up new space at boot, so a disk grows only here, just before one.
        """
        if self._is_running():
            return
        if size:
            if self.config.disk < size.disk:
                self._grow(BOOT_DISK, size.disk // GIB, "the boot disk")
            self._provide_data_disks()
        try:
            power.start(self.api, self.member)
        except ProxmoxError:
            if not self._is_running():
                raise

    def _provide_data_disks(self) -> None:
        free = hardware.free_drives(self.config)
        for disk, live in hardware.lacking_disks(self._data_disks, self.config):
            if live:
                self._grow(live.drive, disk.gibibytes, f"the data disk {disk.name}")
            elif drive := next(free, None):
                self._add(drive, disk)
            else:
                raise TenantryError(
                    f"VM {self.member['vmid']} has no free VirtIO slot for its data disk {disk.name}. "
                    "Detach a disk that was added by hand."
                )

    def _add(self, drive: str, disk: RecordedDisk) -> None:
        value = f"{disk.storage}:{disk.gibibytes},serial={hardware.serial_of(disk.name)},discard=on"
        # If it were repeated after a lost reply, it would make a second disk.
        task = self.api.call_once("POST", f"{self._path}/config", {drive: value})
        self.api.wait_for_task(task, f"give VM {self.member['vmid']} the data disk {disk.name}")

    def _grow(self, drive: str, gibibytes: int, what: str) -> None:
        task = self.api.put(f"{self._path}/resize", disk=drive, size=f"{gibibytes}G")
        self.api.wait_for_task(task, f"grow {what} of VM {self.member['vmid']}")

    def stop_hotplugging_nics(self) -> None:
        self.api.put(f"{self._path}/config", hotplug=hardware.HOTPLUG)

    def _is_running(self) -> bool:
        return bool(self.api.get(f"{self._path}/status/current")["status"] != "stopped")


def defer_nic_changes(plan: ProxmoxPlan) -> None:
    """Makes Proxmox keep the plan's changes of NICs for each VM's next start.

    It takes a request of its own, since one that changes the NICs too would still unplug them.
    """
    for vmid in plan.hotplugging:
        Vm.of(Proxmox(login_for(plan.tenant.site)), plan.tenant.name, vmid).stop_hotplugging_nics()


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
        self._vm(handle).start(size)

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
