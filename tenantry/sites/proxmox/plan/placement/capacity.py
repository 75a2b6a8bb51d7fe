"""Counts how much of each host is committed.

A Tenantry VM counts in full from the moment that a ledger names it, whether or not it exists or runs. The
provisioner cannot see other guests, so they count by the memory and disk space that they use now.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.schema.values import GIB, MIB, format_gibibytes
from tenantry.sites.plans import CapacityUse
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.snapshot import Host, Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings


class Demand(NamedTuple):
    """The vCPUs, and the bytes of memory and disk, that a VM needs."""

    cpu: int = 0
    memory: int = 0
    disk: int = 0

    @classmethod
    def for_pool(cls, pool: Nodes) -> Self:
        return cls(pool.cpu, pool.memory, pool.disk)

    @classmethod
    def from_ledger(cls, size: tuple[int, int, int] | None) -> Self:
        return cls(size[0], size[1] * MIB, size[2] * GIB) if size else cls()

    def to_ledger(self) -> tuple[int, int, int]:
        return self.cpu, self.memory // MIB, self.disk // GIB


class Capacity:
    def __init__(self, site: ProxmoxSettings, snapshot: Snapshot, ledgers: Iterable[Ledger]) -> None:
        self._site = site
        self._hosts = {host.name: host for host in snapshot.hosts}
        self._cpu: Counter[str] = Counter()
        self._memory: Counter[str] = Counter()
        # By host, or under "" if the boot disks' storage is shared.
        self._disk: Counter[str] = Counter()

        existing = {}
        for ledger in ledgers:
            for entry, vmid in zip(ledger.nodes.values(), ledger.vmids.values(), strict=True):
                if vmid in snapshot.guests:
                    existing[vmid] = Demand.from_ledger(entry.size)
                    is_migrating = snapshot.guests[vmid].host in site.draining and not entry.retired
                    if is_migrating and not site.is_emptying(entry.host):
                        self.reserve(entry.host, existing[vmid])
                elif not entry.retired:
                    self.reserve(entry.host, Demand.from_ledger(entry.size))
        self._count_what_exists(snapshot, existing)

    def reserve(self, host: str, demand: Demand) -> None:
        self._cpu[host] += demand.cpu
        self._memory[host] += demand.memory
        self._disk[self._disk_key(host)] += demand.disk

    def load(self, host: Host) -> float:
        """Returns the share of the host's memory that is committed."""
        return self._memory[host.name] / host.figures.memory if host.figures else 1

    def use(self) -> Iterator[CapacityUse]:
        """Reports how full each host is that may take VMs."""
        ratio = self._site.overcommit
        for name, host in self._hosts.items():
            if host.online and host.figures and self._site.takes_vms(name):
                cpus, most_cpus = self._cpu[name], int(host.figures.cpus * ratio.cpu)
                memory, most_memory = self._memory[name], int(host.figures.memory * ratio.memory)
                sizes = f"{format_gibibytes(memory)} of {format_gibibytes(most_memory)}"
                yield CapacityUse(
                    name,
                    used=(memory, cpus),
                    summary=f"{sizes} of memory, {cpus} of {most_cpus} vCPUs",
                    section="hosts",
                    figures={
                        "host": name,
                        "cpus": cpus,
                        "memory": memory,
                        "most_cpus": most_cpus,
                        "most_memory": most_memory,
                    },
                )

    def shortfalls(self, host: Host, more: Demand) -> Iterator[str]:
        """Says what the host lacks to take this much more."""
        ratio, storage = self._site.overcommit, host.storages.get(self._site.boot_disks)
        if host.figures is None or storage is None:
            return
        for field, what, needed, taken, size, show in (
            ("cpu", "vCPUs", more.cpu, self._cpu[host.name], host.figures.cpus, _format_cpus),
            (
                "memory",
                "of memory",
                more.memory,
                self._memory[host.name],
                host.figures.memory,
                format_gibibytes,
            ),
            (
                "disk",
                f"on {self._site.boot_disks}",
                more.disk,
                self._disk[self._disk_key(host.name)],
                storage.size,
                format_gibibytes,
            ),
        ):
            limit = size * getattr(ratio, field)
            if needed > 0 and taken + needed > limit:
                yield (
                    f"it has {show(max(0, limit - taken))} {what} left, not {show(needed)} "
                    f"({show(size)} times `overcommit.{field}` {getattr(ratio, field):g}, less {show(taken)})"
                )

    def _count_what_exists(self, snapshot: Snapshot, existing: dict[int, Demand]) -> None:
        known_memory: Counter[str] = Counter()
        disks: Counter[str] = Counter()
        for guest in snapshot.guests.values():
            if guest.vmid in existing or guest.status == "running":
                size = existing.get(guest.vmid, Demand())
                self.reserve(guest.host, Demand(max(size.cpu, guest.cpus), max(size.memory, guest.memory)))
                known_memory[guest.host] += guest.used_memory
                disks[self._disk_key(guest.host)] += size.disk
        for host in snapshot.hosts:
            if host.figures:
                self._memory[host.name] += max(0, host.figures.used_memory - known_memory[host.name])
        for name, given in snapshot.foreign_disks.items():
            disks[self._disk_key(name)] += min(given, self._hosts[name].storages[self._site.boot_disks].used)
        for host in snapshot.hosts:
            if storage := host.storages.get(self._site.boot_disks):
                disks[self._disk_key(host.name)] = max(disks[self._disk_key(host.name)], storage.used)
        self._disk.update(disks)

    def _disk_key(self, host: str) -> str:
        storage = self._hosts[host].storages.get(self._site.boot_disks) if host in self._hosts else None
        return "" if storage and storage.shared else host


def _format_cpus(cpus: float) -> str:
    return str(int(cpus))
