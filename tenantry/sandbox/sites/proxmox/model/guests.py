"""Models a VM, and parses the property strings that its config is made of."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from tenantry.sandbox.sites.proxmox.model.errors import ApiError

# Real hosts take ten seconds. Until then a VM has no name, and the status `unknown`.
_STATISTICS_SECONDS = 1


@dataclass
class Vm:
    vmid: int
    host: str
    config: dict[str, Any]
    # Changes that wait for the next start. None stands for a deletion.
    pending: dict[str, Any] = field(default_factory=dict)
    # Counts the starts, so that a restart shows even if nobody saw the VM stopped.
    boots: int = 0
    running: bool = False
    # The host's devices that it got at its last start.
    pci_devices: list[str] = field(default_factory=list)
    made: float = field(default_factory=time.time)

    @property
    def path(self) -> str:
        return f"/vms/{self.vmid}"

    @property
    def has_statistics(self) -> bool:
        return time.time() - self.made > _STATISTICS_SECONDS

    @property
    def cpus(self) -> int:
        return int(self.config.get("cores", 1) * self.config.get("sockets", 1))

    @property
    def memory(self) -> int:
        return int(properties(str(self.config.get("memory", 512)), "current")["current"]) * 2**20

    @property
    def drives(self) -> dict[str, dict[str, str]]:
        return {key: properties(value, "file") for key, value in self.config.items() if is_drive(key)}

    @property
    def nics(self) -> dict[str, dict[str, str]]:
        """Its NICs, in the order of their numbers."""
        keys = sorted((key for key in self.config if is_nic(key)), key=lambda key: int(key[3:]))
        return {key: properties(self.config[key]) for key in keys}

    @property
    def with_pending(self) -> dict[str, Any]:
        return {key: value for key, value in (self.config | self.pending).items() if value is not None}

    @property
    def summary(self) -> dict[str, Any]:
        name, status = self.config.get("name", f"VM {self.vmid}"), "running" if self.running else "stopped"
        lock = {"lock": self.config["lock"]} if "lock" in self.config else {}
        return {"vmid": self.vmid, "name": name, "status": status, "maxmem": self.memory, **lock}

    def require_unlocked(self) -> None:
        if "lock" in self.config:
            raise ApiError(f"VM is locked ({self.config['lock']})")

    def keep_unused(self, volid: str) -> None:
        self.config[next(f"unused{n}" for n in range(256) if f"unused{n}" not in self.config)] = volid

    def start(self) -> None:
        for key, drive in self.drives.items():
            if (
                key in self.pending
                and properties(self.pending[key] or "", "file").get("file") != drive["file"]
            ):
                self.keep_unused(drive["file"])
        self.config, self.pending = self.with_pending, {}
        self.running = True
        self.boots += 1


def is_drive(key: str) -> bool:
    return bool(re.fullmatch(r"(ide|sata|scsi|virtio|efidisk|unused)\d+", key))


def is_nic(key: str) -> bool:
    return bool(re.fullmatch(r"net\d+", key))


def properties(text: str, default_key: str = "") -> dict[str, str]:
    pairs = (part.partition("=") for part in text.split(",") if part)
    return dict((key, value) if equals else (default_key, key) for key, equals, value in pairs)


def drive_text(drive: dict[str, str]) -> str:
    return ",".join(
        [drive["file"], *(f"{key}={value}" for key, value in sorted(drive.items()) if key != "file")]
    )
