"""Judges a machine's boot, of which its Node says nothing.

Talos waits for every service, also those of extensions, while the Node is Ready. After 70 minutes it reboots,
and undoes an upgrade that it has just had.
"""

from dataclasses import dataclass

from tenantry.fleet.schema.tenant_file import GUEST_AGENT

RUNNING = "running"
_BOOTING = "booting"
_EXTENSION_PREFIX = "ext-"
_AWAITS_CONFIG = "extension service config"
_AWAITS_AGENT_PORT = "org.qemu.guest_agent"


@dataclass(frozen=True)
class WaitingService:
    """A service that has not come up."""

    name: str
    last_event: str

    @property
    def is_an_extension(self) -> bool:
        return self.name.startswith(_EXTENSION_PREFIX)

    @property
    def lacks_agent_port(self) -> bool:
        return _AWAITS_AGENT_PORT in self.last_event

    @property
    def missing_config(self) -> str | None:
        """Returns the name of the ExtensionServiceConfig that it waits for, if it waits for one."""
        return self.name.removeprefix(_EXTENSION_PREFIX) if _AWAITS_CONFIG in self.last_event else None

    @property
    def remedy(self) -> str:
        if self.lacks_agent_port:
            return (
                f"Only a QEMU VM with its agent enabled has that port: take {GUEST_AGENT} out of `extensions`"
            )
        if name := self.missing_config:
            return f"Add an ExtensionServiceConfig named {name} to `patches`, or take it out of `extensions`"
        if self.is_an_extension:
            return f"See `talosctl service {self.name}`, or take it out of `extensions`"
        if "time sync" in self.last_event:
            return (
                "The node reaches no NTP server, or cannot resolve its name: "
                "check `ntp`, `dns` and the firewall"
            )
        if "pre state" in self.last_event or "pull" in self.last_event:
            return (
                "It is pulling an image, or waiting for etcd: "
                "check `registryMirrors`, `proxy` and the firewall"
            )
        return "See `talosctl dmesg`"

    def __str__(self) -> str:
        return f"{self.name} says {self.last_event!r}. {self.remedy}"


@dataclass(frozen=True)
class Boot:
    # As in Talos's MachineStatus.
    stage: str = RUNNING
    waiting: tuple[WaitingService, ...] = ()

    def problem(self, node: str) -> str | None:
        if self.stage == RUNNING:
            return None
        if self.stage != _BOOTING:
            return f"Talos on {node} is not running: its stage is {self.stage}"
        cause = ". ".join(map(str, self.waiting)) or "see `talosctl dmesg`"
        return f"Talos on {node} has not ended its boot, and reboots if that takes 70 minutes: {cause}"
