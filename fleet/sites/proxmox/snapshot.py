"""What one look at a Proxmox site saw."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleet.sites.proxmox.ledger import Ledger


@dataclass(frozen=True)
class HostStorage:
    available: bool
    shared: bool
    content: frozenset[str]


@dataclass(frozen=True)
class Host:
    name: str
    online: bool
    # None when Proxmox hides the figure.
    free_memory: int | None
    storages: Mapping[str, HostStorage]


@dataclass(frozen=True)
class VmConfig:
    description: str
    cpu: int
    memory: int
    disk: int


@dataclass(frozen=True)
class Vm:
    vmid: int
    host: str
    pool: str | None
    status: str
    # None when the host is down, or the VM is outside the tenant's pool.
    config: VmConfig | None


@dataclass(frozen=True)
class Snapshot:
    hosts: tuple[Host, ...]
    ledger: Ledger | None
    vms: Mapping[int, Vm]
    # A VM can be hidden from us, so only an id that Proxmox itself called free is known to be.
    free_vmids: frozenset[int]
    storages: Mapping[str, Mapping[str, str]]
