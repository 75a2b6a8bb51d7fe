"""Models storage definitions and the volumes behind them. Two definitions can share a backing store."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from tenantry.sandbox.sites.proxmox.model.errors import ApiError

GIB = 2**30
CAPACITY = 2048 * GIB


@dataclass
class Volume:
    content: str
    size: int
    owner: int | None = None
    # What the Image Factory said that these bytes boot.
    image: dict[str, str] | None = None


@dataclass
class Storage:
    name: str
    settings: dict[str, Any]

    @property
    def type(self) -> str:
        return str(self.settings["type"])

    @property
    def content(self) -> set[str]:
        return set(self.settings.get("content", "images").split(","))

    @property
    def is_shared(self) -> bool:
        return self.type == "rbd" or bool(self.settings.get("shared"))

    @property
    def backing(self) -> str:
        parts = (self.settings.get(key) for key in ("path", "pool", "namespace", "vgname", "thinpool"))
        return f"{self.type}:{'/'.join(filter(None, parts))}"

    def is_enabled_on(self, host: str) -> bool:
        return not self.settings.get("disable") and host in self.settings.get("nodes", host).split(",")

    def disk_name(self, owner: int, file_name: str) -> str:
        return f"{owner}/{file_name}" if self.type == "dir" else file_name


class Stores:
    def __init__(self) -> None:
        self.defined: dict[str, Storage] = {}
        # Proxmox makes a directory by itself. An admin must make any other backing first.
        self.prepared: set[str] = set()
        # The ZFS datasets of each host. The first step of a name is its zpool.
        self.datasets: dict[str, set[str]] = defaultdict(set)
        self.quotas: dict[str, int] = {}
        # When each storage's lock is free again, by host and name. A shared storage has one lock.
        self.locked_until: dict[tuple[str, str], float] = {}
        self._volumes: dict[tuple[str, str], dict[str, Volume]] = defaultdict(dict)

    def storage(self, name: str) -> Storage:
        if name not in self.defined:
            raise ApiError(f"storage '{name}' does not exist")
        return self.defined[name]

    def is_active(self, storage: Storage, host: str) -> bool:
        if storage.type == "zfspool":
            return storage.is_enabled_on(host) and storage.settings["pool"] in self.datasets[host]
        return storage.is_enabled_on(host) and (storage.type == "dir" or storage.backing in self.prepared)

    def activate(self, storage: Storage, host: str) -> None:
        """Raises if the host is to use a zpool that it lacks. A missing dataset goes unnoticed here."""
        zpool = storage.settings.get("pool", "").partition("/")[0]
        if storage.type == "zfspool" and storage.is_enabled_on(host) and zpool not in self.datasets[host]:
            raise ApiError(
                f"create storage failed: could not activate storage '{storage.name}', "
                f"zfs error: cannot import '{zpool}': no such pool available"
            )

    def volumes(self, name: str, host: str) -> dict[str, Volume]:
        storage = self.storage(name)
        if not storage.is_enabled_on(host):
            raise ApiError(f"storage '{name}' is not available on node '{host}'")
        if not self.is_active(storage, host):
            raise ApiError(f"could not activate storage '{name}'")
        return self._volumes["" if storage.is_shared else host, storage.backing]

    def usage(self, storage: Storage, host: str) -> tuple[int, int]:
        """Returns the storage's size and the bytes in use. Nothing is thinly provisioned here."""
        if not self.is_active(storage, host):
            return 0, 0
        used = sum(volume.size for volume in self.volumes(storage.name, host).values())
        return self.quotas.get(storage.backing, CAPACITY) if storage.type == "zfspool" else CAPACITY, used

    def prepared_of(self, kind: str) -> list[str]:
        return sorted(each.partition(":")[2] for each in self.prepared if each.startswith(f"{kind}:"))

    def volume(self, volid: str, host: str) -> Volume:
        storage, _, name = volid.partition(":")
        if name not in self.volumes(storage, host):
            raise ApiError(f"volume '{volid}' does not exist")
        return self.volumes(storage, host)[name]

    def allocate(self, name: str, host: str, volume: Volume, label: str | None = None) -> str:
        storage, volumes = self.storage(name), self.volumes(name, host)
        if "images" not in storage.content:
            raise ApiError(f"storage '{name}' does not support vm images")
        suffix = ".raw" if storage.type == "dir" else ""
        labels = [label] if label else (f"disk-{number}" for number in range(len(volumes) + 1))
        names = (storage.disk_name(volume.owner or 0, f"vm-{volume.owner}-{each}{suffix}") for each in labels)
        free = next((each for each in names if each not in volumes), None)
        if free is None:
            raise ApiError(f"disk image 'vm-{volume.owner}-{label}' already exists")
        volumes[free] = volume
        return f"{name}:{free}"

    def free(self, volid: str, host: str) -> None:
        storage, _, name = volid.partition(":")
        self.volumes(storage, host).pop(name, None)


def owner_of(volid: str) -> int | None:
    found = re.match(r"[^:]+:(?:\d+/)?vm-(\d+)-", volid)
    return int(found[1]) if found else None


def parse_size(text: str) -> int:
    unit = text[-1] if text[-1] in "KMGT" else ""
    return int(float(text.removesuffix(unit)) * 1024 ** " KMGT".index(unit or " "))


def format_size(size: int) -> str:
    return next(
        (f"{size >> bits}{unit}" for unit, bits in (("G", 30), ("M", 20)) if size % 2**bits == 0), str(size)
    )
