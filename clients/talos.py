"""One node's Talos API. Every call goes straight to that node, so none depends on another being up."""

import re
from dataclasses import dataclass, field
from enum import Enum

from clients import talosctl
from clients.talosctl import Passed, Result
from clients.trace import trace
from clients.waiting import TemporaryError
from fleet.cluster import TALOS_PORT
from fleet.errors import TenantryError

_QUICK_SECONDS = 20


class Stage(Enum):
    MAINTENANCE = "waiting for a config"
    CONFIGURED = "a member of this cluster"


class Change(Enum):
    NONE = "none"
    LIVE = "without a reboot"
    REBOOT = "with a reboot"


@dataclass(frozen=True)
class Member:
    id: str
    addresses: frozenset[str]
    learner: bool


@dataclass(frozen=True)
class Service:
    state: str
    healthy: bool
    last_event: str = ""


@dataclass(frozen=True)
class TalosNode:
    name: str
    address: str
    talosconfig: str = field(repr=False)

    def stage(self) -> Stage:
        trusted = self._run("version")
        if trusted.ok:
            return Stage.CONFIGURED
        if "certificate" in trusted.reason:
            # Only a node in maintenance mode talks to a client that has no certificate.
            untrusted = self._run("version", "--insecure")
            if untrusted.ok or "maintenance mode" in untrusted.reason:
                return Stage.MAINTENANCE
            cause = "it runs with another cluster's CA, or is switching out of maintenance mode"
            raise TemporaryError(f"{self.name} is not trusted on {self.address}: {cause}")
        raise TemporaryError(f"{self.name} does not answer on {self.address}:{TALOS_PORT}: {_cause(trusted)}")

    def configure_first(self, config: str) -> None:
        self._call("apply-config", "--insecure", "--file", Passed(config))

    def configure(self, config: str, *, dry_run: bool = False) -> Change:
        # The reply quotes the config, keys included, so it goes no further than here.
        reply = self._call(
            "apply-config", f"--dry-run={str(dry_run).lower()}", "--file", Passed(config)
        ).messages
        if dry_run and reply.rstrip().endswith("No changes."):
            return Change.NONE
        return Change.LIVE if "Applied configuration without a reboot" in reply else Change.REBOOT

    def boot_id(self) -> str:
        return self._call("read", "/proc/sys/kernel/random/boot_id").output.strip()

    def hostname(self) -> str:
        return self._call("read", "/proc/sys/kernel/hostname").output.strip()

    def reboot(self) -> None:
        self._call("reboot", "--wait=false")

    def bootstrap(self) -> None:
        self._call("bootstrap", tolerate="AlreadyExists")

    def services(self) -> dict[str, Service]:
        return {
            name: Service(state, health == "OK", " ".join(rest).partition("ago ")[2])
            for _, name, state, health, *rest in _rows(self._call("service"))
        }

    def etcd(self) -> Service:
        return self.services().get("etcd", Service("not started", False))

    def members(self) -> list[Member]:
        """Known by address, since a member has no name until it has started."""
        return [
            Member(row[1], frozenset(re.findall(r"https://([\d.]+):2380", " ".join(row))), row[-1] == "true")
            for row in _rows(self._call("etcd", "members"))
        ]

    def leave_etcd(self) -> None:
        self._call("etcd", "forfeit-leadership")
        self._call("etcd", "leave")

    def remove_member(self, member: Member) -> None:
        self._call("etcd", "remove-member", member.id, tolerate="NotFound")

    def reset_for_reuse(self) -> None:
        wipe = "--system-labels-to-wipe=STATE,EPHEMERAL"
        self._call("reset", "--graceful=false", "--reboot", "--wait=false", wipe)

    def _call(self, *arguments: str | Passed, tolerate: str | None = None) -> Result:
        result = self._run(*arguments)
        if result.ok or (tolerate and f"code = {tolerate}" in result.reason):
            return result
        kind = TenantryError if "code = InvalidArgument" in result.reason else TemporaryError
        raise kind(f"{self.name} failed `talosctl {arguments[0]}`: {_cause(result)}")

    def _run(self, *arguments: str | Passed) -> Result:
        target = ("--endpoints", self.address, "--nodes", self.address)
        login = ("--talosconfig", Passed(self.talosconfig))
        result = talosctl.run(*arguments, *target, *login, timeout=_QUICK_SECONDS)
        trace("talos", f"{arguments[0]} {self.address}", "ok" if result.ok else "failed")
        return result


def _rows(result: Result) -> list[list[str]]:
    return [line.split() for line in result.output.splitlines()[1:] if line.strip()]


def _cause(result: Result) -> str:
    return result.reason.rpartition("desc = ")[2].strip('"')
