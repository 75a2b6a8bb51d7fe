"""Counts how much of each host is committed.

A Tenantry VM counts in full from the moment that a ledger names it, whether or not it exists or runs. The
provisioner cannot see other guests, so they count by the memory and disk space that they use now, and their
PCI devices do not count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Self

from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.schema.values import GIB, MIB, format_gibibytes
from tenantry.sites.plans import CapacityUse
from tenantry.sites.proxmox.plan.hardware import count_shared, devices_in
from tenantry.sites.proxmox.plan.ledger import Entry, Ledger, NodeHardware
from tenantry.sites.proxmox.plan.snapshot import Host, Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings

# A storage's id and a host's name, which is "" if the storage is shared.
_Store = tuple[str, str]


class Demand(NamedTuple):
    """The vCPUs, and the bytes of memory and boot disk, that a VM needs."""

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


@dataclass(frozen=True)
class Footprint:
    """All that a VM takes of its host."""

    cpu: int = 0
    memory: int = 0
    # Bytes, by storage.
    disks: Counter[str] = field(default_factory=Counter)
    # By PCI mapping.
    devices: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, size: Demand, hardware: NodeHardware, boot_storage: str) -> Self:
        disks = Counter({boot_storage: size.disk})
        for disk in hardware.disks:
            disks[disk.storage] += disk.gibibytes * GIB
        return cls(size.cpu, size.memory, disks, Counter(hardware.pci))

    def beyond(self, other: "Footprint") -> "Footprint":
        """Returns what this takes more than the other. What it takes less is not free yet."""
        cpu, memory = max(0, self.cpu - other.cpu), max(0, self.memory - other.memory)
        return Footprint(cpu, memory, self.disks - other.disks, self.devices - other.devices)


# Each tenant's plan counts every node of the site, and most nodes are alike.
@lru_cache(1024)
def _recorded_footprint(
    size: tuple[int, int, int] | None, hardware: NodeHardware, boot_storage: str
) -> Footprint:
    return Footprint.of(Demand.from_ledger(size), hardware, boot_storage)


class Capacity:
    def __init__(self, site: ProxmoxSettings, snapshot: Snapshot, ledgers: Iterable[Ledger]) -> None:
        self._site = site
        self._hosts = {host.name: host for host in snapshot.hosts}
        self._cpu: Counter[str] = Counter()
        self._memory: Counter[str] = Counter()
        self._disk: Counter[_Store] = Counter()
        self._devices: dict[str, Counter[str]] = defaultdict(Counter)

        def footprint(ledger: Ledger, entry: Entry, host: str) -> Footprint:
            return _recorded_footprint(entry.size, entry.hardware, site.boot_storage(host, ledger.tenant))

        existing = {}
        for ledger in ledgers:
            for entry, vmid in zip(ledger.nodes.values(), ledger.vmids.values(), strict=True):
                if guest := snapshot.guests.get(vmid):
                    existing[vmid] = footprint(ledger, entry, guest.host)
                    is_migrating = guest.host in site.draining and not entry.retired
                    if is_migrating and not site.is_emptying(entry.host):
                        self.reserve(entry.host, existing[vmid])
                elif not entry.retired:
                    self.reserve(entry.host, footprint(ledger, entry, entry.host))
        self._count_what_exists(snapshot, existing)

    def reserve(self, host: str, more: Footprint) -> None:
        self._cpu[host] += more.cpu
        self._memory[host] += more.memory
        self._devices[host].update(more.devices)
        for storage, size in more.disks.items():
            self._disk[self._store(storage, host)] += size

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
                devices = {
                    mapping: {"used": self._taken_devices(host, mapping), "most": len(paths)}
                    for mapping, paths in sorted(host.devices.items())
                }
                parts = [
                    f"{format_gibibytes(memory)} of {format_gibibytes(most_memory)} of memory",
                    f"{cpus} of {most_cpus} vCPUs",
                    *(f"{each['used']} of {each['most']} {mapping}" for mapping, each in devices.items()),
                ]
                yield CapacityUse(
                    name,
                    used=(memory, cpus, self._devices[name].total()),
                    summary=", ".join(parts),
                    section="hosts",
                    figures={
                        "host": name,
                        "cpus": cpus,
                        "memory": memory,
                        "most_cpus": most_cpus,
                        "most_memory": most_memory,
                        **({"devices": devices} if devices else {}),
                    },
                )

    def shortfalls(self, host: Host, more: Footprint) -> Iterator[str]:
        """Says what the host lacks to take this much more."""
        for mapping, needed in more.devices.items():
            most = len(host.devices.get(mapping, ()))
            if needed > (free := max(0, most - self._taken_devices(host, mapping))):
                yield f"{free} of its {most} {mapping} devices are free, not {needed}"
        if host.figures is None:
            return
        ratio, name = self._site.overcommit, host.name
        budgets = [
            ("cpu", "vCPUs", more.cpu, self._cpu[name], host.figures.cpus),
            ("memory", "of memory", more.memory, self._memory[name], host.figures.memory),
            *(
                ("disk", f"on {storage}", size, self._disk[self._store(storage, name)], found.size)
                for storage, size in more.disks.items()
                if (found := host.storages.get(storage))
            ),
        ]
        for kind, what, needed, taken, size in budgets:
            limit, show = size * getattr(ratio, kind), _format_cpus if kind == "cpu" else format_gibibytes
            if needed > 0 and taken + needed > limit:
                yield (
                    f"it has {show(max(0, limit - taken))} {what} left, not {show(needed)} "
                    f"({show(size)} times `overcommit.{kind}` {getattr(ratio, kind):g}, less {show(taken)})"
                )

    def _taken_devices(self, host: Host, mapping: str) -> int:
        """Counts what other mappings may have taken too, since two can name one device."""
        paths = host.devices.get(mapping, frozenset())
        return sum(
            min(taken, count_shared(paths, host.devices.get(other, frozenset())))
            for other, taken in self._devices[host.name].items()
        )

    def _count_what_exists(self, snapshot: Snapshot, existing: dict[int, Footprint]) -> None:
        known_memory: Counter[str] = Counter()
        disks: Counter[_Store] = Counter()
        for guest in snapshot.guests.values():
            if guest.vmid in existing or guest.status == "running":
                taken = existing.get(guest.vmid) or Footprint()
                self._cpu[guest.host] += max(taken.cpu, guest.cpus)
                self._memory[guest.host] += max(taken.memory, guest.memory)
                # A ledger gives a device up before the VM does, which waits for its node to be drained.
                config = snapshot.configs.get(guest.vmid)
                held = devices_in(config) if config else snapshot.held_devices.get(guest.vmid)
                if taken.devices or held:
                    self._devices[guest.host].update(taken.devices | Counter(held))
                known_memory[guest.host] += guest.used_memory
                for storage, size in taken.disks.items():
                    disks[self._store(storage, guest.host)] += size
        for host in snapshot.hosts:
            if host.figures:
                self._memory[host.name] += max(0, host.figures.used_memory - known_memory[host.name])
        for (storage, name), given in snapshot.foreign_disks.items():
            disks[self._store(storage, name)] += min(given, self._hosts[name].storages[storage].used)
        for host in snapshot.hosts:
            for storage in self._site.vm_storages(host.name) & host.storages.keys():
                store = self._store(storage, host.name)
                disks[store] = max(disks[store], host.storages[storage].used)
        self._disk.update(disks)

    def _store(self, storage: str, host: str) -> _Store:
        found = self._hosts[host].storages.get(storage) if host in self._hosts else None
        return storage, "" if found and found.shared else host


def _format_cpus(cpus: float) -> str:
    return str(int(cpus))
