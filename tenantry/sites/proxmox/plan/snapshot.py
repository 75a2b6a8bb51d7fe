"""The state of a Proxmox site, as it was read at one moment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.sites.proxmox.plan.ledger import Ledger

BOOT_DISK = "scsi0"


@dataclass(frozen=True)
class HostStorage:
    kind: str
    available: bool
    shared: bool
    content: frozenset[str]
    size: int
    used: int


@dataclass(frozen=True)
class Interface:
    kind: str
    # The ranges of VLAN ids that it carries.
    vlans: tuple[range, ...] = ()
    # Of a Linux bridge.
    ports: tuple[str, ...] = ()
    is_vlan_aware: bool = False
    # Of a VLAN interface, whatever its name: PORT.TAG.
    vlan_on: str = ""
    has_address: bool = False
    # None unless the host's network config sets it.
    mtu: int | None = None


@dataclass(frozen=True)
class Figures:
    cpus: int
    memory: int
    used_memory: int


@dataclass(frozen=True)
class Host:
    name: str
    online: bool
    # None when Proxmox hides them.
    figures: Figures | None
    storages: Mapping[str, HostStorage]
    interfaces: Mapping[str, Interface] = field(default_factory=dict)
    addresses: frozenset[IPv4Address] = frozenset()
    # The free space of each ZFS dataset. None if the host could not say.
    datasets: Mapping[str, int] | None = None
    # The PCI addresses that each granted resource mapping has here.
    devices: Mapping[str, frozenset[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Guest:
    """A VM or container, as the cluster's list shows it. The figures are 0 while it has no statistics."""

    vmid: int
    host: str
    pool: str | None
    status: str
    cpus: int = 0
    memory: int = 0
    used_memory: int = 0
    is_ha_resource: bool = False


@dataclass(frozen=True)
class Orphan:
    """A volume that a former VM may have left. `vmid` is its owner, going by its name."""

    volume: str
    host: str
    vmid: int


@dataclass(frozen=True)
class VmConfig:
    description: str
    cpu: int
    memory: int
    disk: int
    # Every option, as Proxmox writes it.
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def cpu_type(self) -> str | None:
        cpu = properties(self.options.get("cpu", ""))
        return cpu.get("cputype", cpu.get(""))

    @property
    def boot_storage(self) -> str | None:
        return properties(self.options.get(BOOT_DISK, "")).get("", "").partition(":")[0] or None

    def volumes_on(self, storage: str) -> set[str]:
        """Returns the ids of the volumes on this storage that the VM has attached."""
        drives = (properties(value).get("", "") for value in self.options.values())
        return {volume for volume in drives if volume.startswith(f"{storage}:")}


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The part of a snapshot that is the same for every tenant."""

    release: tuple[int, ...]
    quorate: bool
    firewall_is_on: bool
    filters_arp: bool
    hosts: tuple[Host, ...]
    guests: Mapping[int, Guest]
    pools: frozenset[str]
    groups: frozenset[str]
    ledgers: Mapping[str, Ledger]
    storages: Mapping[str, Mapping[str, str]]
    # None if no host could say.
    ceph_pools: frozenset[str] | None = None
    # The hosts that the cluster's membership has. One of them may still not answer, and so not be `online`.
    members: frozenset[str] = frozenset()
    # What each tenant takes of Proxmox's user.cfg.
    user_cfg_bytes: Mapping[str, int] = field(default_factory=dict)
    # The site's CPU types that the login may not give a VM. A read-only one is not asked.
    forbidden_cpu_types: frozenset[str] = frozenset()

    def host(self, name: str) -> Host | None:
        return next((host for host in self.hosts if host.name == name), None)

    def is_online(self, name: str) -> bool:
        return any(host.online for host in self.hosts if host.name == name)

    def is_shared(self, storage: str) -> bool:
        return any(host.storages[storage].shared for host in self.hosts if storage in host.storages)

    def reports_offline(self, name: str) -> bool:
        """Says whether a quorate cluster has lost this host. One without a quorum may be the part cut off."""
        return self.quorate and name not in self.members and not self.is_online(name)


@dataclass(frozen=True, kw_only=True)
class Snapshot(Survey):
    """A site as one tenant's plan sees it."""

    ledger: Ledger | None
    # The configs of the guests in the tenant's pool whose host is up.
    configs: Mapping[int, VmConfig]
    # A VM can be hidden from us, so only an id that Proxmox itself called free is known to be.
    free_vmids: frozenset[int]
    # The hosts in the site's `lost` that the cluster reports offline.
    dead_hosts: frozenset[str] = frozenset()
    # Whether the provisioner may migrate the tenant's VMs. It is asked only while a host is draining.
    may_migrate: bool = False
    # The tenant's host-local volumes, by host. They are listed only when its VMs come, go or move.
    local_volumes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The hosts with a local volume of the tenant's that no VM has attached.
    hosts_with_detached_volumes: frozenset[str] = frozenset()
    # The volumes on each storage whose class is no longer granted. None if it could not be listed.
    withdrawn_volumes: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    # The addresses meant for new nodes on which a Talos or Kubernetes API already answers.
    answering: frozenset[IPv4Address] = frozenset()
    # By storage and host, how much has been given to guests that are not Tenantry's.
    foreign_disks: Mapping[tuple[str, str], int] = field(default_factory=dict)
    # By VMID, the PCI mappings that other tenants' VMs hold. They are read only when a VM is to get a device.
    held_devices: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    # The volumes on the VMs' storages, under the free VMIDs.
    # They are listed only when a VM needs a host.
    orphans: tuple[Orphan, ...] = ()
    management_address: IPv4Address | None = None
    # Of a hosted control plane. Only the reports that compare the VMs' rules read it.
    hosted_address: IPv4Address = UNALLOCATED


def drive_size(text: str) -> int:
    """Returns the bytes that the value of an option such as scsi0 gives its drive, or 0."""
    size = re.search(r"size=([\d.]+)([KMGT]?)", text)
    return int(float(size[1]) * 1024 ** " KMGT".index(size[2] or " ")) if size else 0


def properties(text: str) -> dict[str, str]:
    """Parses the value of an option such as net0.

    The part without a key, which is a drive's volume, gets the key "".
    """
    parts = (part.partition("=") for part in text.split(",") if part)
    return dict((key, value) if equals else ("", key) for key, equals, value in parts)
