"""Calls one node's Talos API.

A call goes straight to that node, so none needs another to be up. The exception is a node behind NAT, for
which some control-plane node passes each call on. A hosted control plane passes nothing on, so there the site
forwards an address or a port to each worker.
"""

import json
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path

from tenantry.clients.connections import uses_proxy
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.request_log import trace
from tenantry.clients.talos import talosctl
from tenantry.clients.talos.api_certificates import ApiCertificates
from tenantry.clients.talos.talosctl import Argument, CommandResult, FileArgument, InputFile, OutputFile
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.boot import RUNNING, Boot, WaitingService
from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT, UNALLOCATED
from tenantry.fleet.route import Route
from tenantry.fleet.schema.values import Release

_CONNECT_SECONDS = 5
_QUICK_SECONDS = 20
_SLOW_SECONDS = 600
_BETWEEN_OBJECTS = re.compile(r"(?m)^\}\s+^\{")
# talosctl prints services and members only as tables. The resource `services` has just those that run.
_SERVICE_ROW = re.compile(r"(?m)^\S+ +(?P<name>\S+) +(?P<state>\w+) +(?P<health>OK|Fail|\?) +(\S+ )?ago\b")
_MEMBER_ROW = re.compile(r"(?m)^(?:\S+ +)??(?P<id>[0-9a-f]{16}) (?P<rest>.*) (?P<learner>true|false)$")
_FATAL_ERROR = re.compile(r'(?m)(?: F |\] )(Error: .*|"command failed" .*)$')
_API_SERVER = "kube-apiserver"
# What gRPC says of a call that it never sent, whether in talosctl or in the node that passes it on.
_NOT_SENT = re.compile("Error while dialing|authentication handshake failed|error reading server preface")
# A balancer may still choose a node that has gone, and a node that found another down waits up to 15 s
# before it tries again. The next call meets another node.
_TRIES_BEHIND_NAT = 3
_OTHER_NAMES = re.compile(r"certificate is valid for .*, not ")

# The control plane's static pods, each with its key in a machine config.
SERVERS = {
    _API_SERVER: "apiServer",
    "kube-controller-manager": "controllerManager",
    "kube-scheduler": "scheduler",
}


class Stage(Enum):
    MAINTENANCE = "waiting for a config"
    CONFIGURED = "a member of this cluster"


class ConfigChange(Enum):
    """Says how a node would take a new config."""

    NONE = "none"
    LIVE = "without a reboot"
    REBOOT = "with a reboot"


@dataclass(frozen=True)
class Member:
    """Describes a member of etcd."""

    id: str
    addresses: frozenset[str]
    learner: bool
    # Its node's hostname. It has none until it has started.
    name: str = ""


@dataclass(frozen=True)
class Service:
    """Describes one of Talos's services."""

    state: str
    healthy: bool
    last_event: str = ""
    # False for one that has no health check, or whose first has not ended.
    is_checked: bool = True

    @property
    def is_up(self) -> bool:
        """Says whether a boot has stopped waiting for it."""
        if self.state == "Running":
            return self.healthy or not self.is_checked
        return self.state in ("Finished", "Skipped")


@dataclass(frozen=True)
class Installed:
    """Describes the software that a node runs."""

    talos: Release
    schematic: str
    kubelet_image: str
    has_guest_agent: bool = False

    @property
    def kubelet(self) -> Release:
        return release_in(self.kubelet_image)


@dataclass(frozen=True)
class Setup:
    """Describes what a machine was given outside its config."""

    platform: str
    has_secure_boot: bool
    extensions: tuple[str, ...]
    # The network interface that has the address at which it is dialled.
    link: str


def release_in(image: str) -> Release:
    """Returns the version in a tag, in an image that has one, or in a Node's `osImage`."""
    found = re.findall(r"(?:^|[:(])v(\d{1,3})\.(\d{1,3})\.(\d{1,3})", image)
    if not found:
        raise TenantryError(f"{image!r} has no version in its tag, so it cannot be upgraded.")
    return Release(*map(int, found[-1]))


@dataclass(frozen=True)
class TalosNode:
    """Runs talosctl against one node. A call that may work later raises TemporaryError."""

    name: str
    route: Route
    talosconfig: str = field(repr=False)
    # For a node that does not accept the cluster's new CA yet.
    former_talosconfig: str = field(default="", repr=False)

    def stage(self) -> Stage:
        self._require_open_port()
        trusted = self._run("version")
        if trusted.ok:
            return Stage.CONFIGURED
        if self.route.is_behind_nat and _OTHER_NAMES.search(trusted.reason):
            cause = f"{self.route.address} is not in `machine.certSANs` of the node that answers there"
            raise TemporaryError(f"{self.name} is not trusted on {self.route}: {cause}")
        if "certificate" in trusted.reason:
            if self._is_in_maintenance():
                return Stage.MAINTENANCE
            cause = "it runs with another cluster's CA, or is switching out of maintenance mode"
            raise TemporaryError(f"{self.name} is not trusted on {self.route}: {cause}")
        raise self._no_answer(_cause(trusted))

    def configure_first(self, config: str) -> None:
        """Gives a node in maintenance mode its first config."""
        self._call("apply-config", "--insecure", "--file", FileArgument(config))

    def configure(self, config: str, *, dry_run: bool = False) -> ConfigChange:
        """Applies a config and returns how the node takes it. Only a dry run returns NONE."""
        # The reply quotes the config, keys included, so it goes no further than here.
        reply = self._call(
            "apply-config", f"--dry-run={str(dry_run).lower()}", "--file", FileArgument(config)
        ).messages
        # Each line that it quotes starts with a space or a sign.
        if dry_run and re.search(r"(?m)^No changes\.$", reply):
            return ConfigChange.NONE
        is_live = re.search(r"(?m)^Applied configuration without a reboot", reply)
        return ConfigChange.LIVE if is_live else ConfigChange.REBOOT

    def configure_in_place(self, config: str) -> None:
        """Applies a config, which Talos refuses if it would take a reboot."""
        self._call("apply-config", "--mode=no-reboot", "--file", FileArgument(config))

    def config(self) -> str:
        """Returns the config that the node runs with, keys included."""
        for each in self._resources("machineconfigs"):
            if each["metadata"]["id"] == "v1alpha1":
                return str(each["spec"])
        raise TemporaryError(f"{self.name} is still starting")

    def api_certificates(self) -> ApiCertificates:
        # The reply holds keys too, so it goes no further than here.
        for each in self._resources("apicertificates"):
            return ApiCertificates.of(each["spec"])
        raise TemporaryError(f"{self.name} is still starting")

    def boot_id(self) -> str:
        return self._call("read", "/proc/sys/kernel/random/boot_id").output.strip()

    def hostname(self) -> str:
        return self._call("read", "/proc/sys/kernel/hostname").output.strip()

    def installed(self) -> Installed:
        tag = json.loads(self._call("version", "--json").output or "{}").get("version", {}).get("tag")
        extensions = [each["spec"]["metadata"] for each in self._resources("extensions")]
        schematic = next((each["version"] for each in extensions if each["name"] == "schematic"), "")
        has_guest_agent = any(each["name"] == "qemu-guest-agent" for each in extensions)
        kubelets = [each["spec"]["image"] for each in self._resources("kubeletspecs")]
        if not (tag and kubelets):
            raise TemporaryError(f"{self.name} is still starting")
        return Installed(release_in(tag), schematic, kubelets[0], has_guest_agent)

    def setup(self) -> Setup:
        platform = json.loads(self._call("version", "--json").output or "{}").get("platform", {}).get("name")
        names = {each["spec"]["metadata"]["name"] for each in self._resources("extensions")}
        addresses = (each["spec"] for each in self._resources("addresses"))
        return Setup(
            one_line(platform or ""),
            any(each["spec"]["secureBoot"] for each in self._resources("securitystates")),
            # Talos lists these two as well, which come with an image and are not asked for.
            tuple(sorted(names - {"schematic", "modules.dep"})),
            next(
                (each["linkName"] for each in addresses if each["address"].startswith(f"{self.route.node}/")),
                "",
            ),
        )

    def boot(self) -> Boot:
        """Returns the machine's stage and, unless it runs, the services that it waits for."""
        self._require_open_port()
        stage = next((each["spec"]["stage"] for each in self._resources("machinestatus")), "unknown")
        services = {} if stage == RUNNING else self.services()
        waiting = (WaitingService(name, each.last_event) for name, each in services.items() if not each.is_up)
        return Boot(one_line(stage), tuple(waiting))

    def flannel_addresses(self) -> list[IPv4Address]:
        """Returns the addresses that Flannel has taken from the Node's pod subnet in this boot."""
        found = (each["spec"] for each in self._resources("addresses"))
        return [
            IPv4Interface(each["address"]).ip
            for each in found
            if each["linkName"] in ("cni0", "flannel.1") and each["family"] == "inet4"
        ]

    def static_pods(self) -> dict[str, Json]:
        """Returns the static pods that Talos wants to run, by name."""
        return {each["metadata"]["id"]: each["spec"] for each in self._resources("staticpods")}

    def server_errors(self) -> dict[str, str]:
        """Returns the error with which each of the control plane's servers last ended, unless it is ready.

        It leaves out a server that fails only because etcd or the API server does.
        """
        if not self.etcd().healthy:
            return {}
        ready = self._ready_pods()
        pods = {server: f"kube-system/{server}-{self.name}" for server in SERVERS}
        # Without an API server the kubelet tells Talos nothing, so the statuses are missing or stale.
        if self.route.is_behind_nat:
            # A balancer takes the connection all the same, so only the server's log can tell.
            if errors := self._last_errors({_API_SERVER: pods[_API_SERVER]}):
                return errors
            is_serving = pods[_API_SERVER] in ready
        else:
            is_serving = pods[_API_SERVER] in ready and not self._refusal(API_PORT)
        suspects = [each for each in SERVERS if pods[each] not in ready] if is_serving else [_API_SERVER]
        return self._last_errors({each: pods[each] for each in suspects})

    def bootstrap_manifests(self) -> dict[str, list[Json]]:
        """Returns the objects that Talos creates in the cluster, by the id of their manifest."""
        return {each["metadata"]["id"]: each["spec"] or [] for each in self._resources("manifests")}

    def upgrade(self, installer: str) -> None:
        """Starts an upgrade. It returns once the image is pulled, before the node reboots."""
        self._call("upgrade", f"--image={installer}", "--wait=false", seconds=_SLOW_SECONDS)

    def pull(self, image: str, *, is_for_a_service: bool) -> None:
        """Pulls an image that the node lacks. Talos keeps those of services, such as the kubelet, apart."""
        if image.startswith("-"):  # it is from a tenant's patch, and talosctl would take it for a flag
            raise TenantryError(f"{image!r} is not the name of an image.")
        namespace = "system" if is_for_a_service else "cri"
        result = self._run("image", "pull", f"--namespace={namespace}", image, seconds=_SLOW_SECONDS)
        if not result.ok:
            kind = TenantryError if "code = NotFound" in result.reason else TemporaryError
            raise kind(f"{self.name} cannot pull {image}: {_cause(result)}")

    def restart_kubelet(self) -> None:
        self._call("service", "kubelet", "restart")

    def snapshot(self, target: Path) -> None:
        self._call("etcd", "snapshot", OutputFile(target), seconds=_SLOW_SECONDS)

    def recover(self, snapshot: Path) -> None:
        """Bootstraps etcd from a snapshot."""
        self._call("bootstrap", InputFile(snapshot, "--recover-from="), seconds=_SLOW_SECONDS)

    def wipe_data(self) -> None:
        """Reboots the node, which comes back with its config and without etcd's data."""
        self._call(
            "reset", "--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=EPHEMERAL"
        )

    def reboot(self) -> None:
        self._call("reboot", "--wait=false")

    def bootstrap(self) -> None:
        self._call("bootstrap", tolerate="AlreadyExists")

    def services(self) -> dict[str, Service]:
        self._require_open_port()
        table = self._call("service").output
        rows = list(_SERVICE_ROW.finditer(table))
        # An event may have several lines, so it goes on until the next row.
        ends = [*(row.start() for row in rows[1:]), len(table)]
        return {
            row["name"]: Service(
                row["state"], row["health"] == "OK", one_line(table[row.end() : end]), row["health"] != "?"
            )
            for row, end in zip(rows, ends, strict=False)
        }

    def etcd(self) -> Service:
        return self.services().get("etcd", Service("not started", False))

    def members(self) -> list[Member]:
        rows = list(_MEMBER_ROW.finditer(self._call("etcd", "members").output))
        if not rows:  # taken at its word, that would say that every node has left
            raise TemporaryError(f"{self.name} lists no member of etcd")
        return [
            Member(
                row["id"],
                frozenset(re.findall(r"https://([\d.]+):2380", row["rest"])),
                row["learner"] == "true",
                row["rest"].partition("https://")[0].strip(),
            )
            for row in rows
        ]

    def leave_etcd(self) -> None:
        self._call("etcd", "forfeit-leadership")
        self._call("etcd", "leave")

    def remove_member(self, member: Member) -> None:
        self._call("etcd", "remove-member", member.id, tolerate="NotFound")

    def reset_for_reuse(self) -> None:
        """Wipes the node's config and data, and reboots it into maintenance mode."""
        wipe = "--system-labels-to-wipe=STATE,EPHEMERAL"
        self._call("reset", "--graceful=false", "--reboot", "--wait=false", wipe)

    def _is_in_maintenance(self) -> bool:
        """Only a node in maintenance mode talks to a client that has no certificate."""
        if self.route.is_behind_nat:  # it boots with its config, and no node would pass such a call on
            return False
        untrusted = self._run("version", "--insecure")
        return untrusted.ok or "maintenance mode" in untrusted.reason

    def _last_errors(self, pods: Mapping[str, str]) -> dict[str, str]:
        """Takes each server's pod, and returns the error at the end of each log that has one."""
        errors = {}
        for server, pod in pods.items():
            log = self._run("logs", "--kubernetes", "--tail=20", f"{pod}:{server}")
            if found := _FATAL_ERROR.findall(log.output):
                errors[server] = one_line(found[-1])
        return errors

    def _require_open_port(self) -> None:
        """Fails early if nothing listens. Nodes are polled while they boot, and talosctl costs far more."""
        if reason := self._refusal(self.route.port or TALOS_PORT):
            raise self._no_answer(reason)

    def _require_an_address(self) -> None:
        """Dialling the placeholder would reach this very machine."""
        if self.route.address == str(UNALLOCATED):
            raise TemporaryError(f"{self.name} has not been given an address by its site")

    def _refusal(self, port: int) -> str | None:
        """Returns why the port takes no connection. Behind a proxy that cannot be told."""
        self._require_an_address()
        try:
            if not uses_proxy(f"https://{self.route.address}:{port}"):
                socket.create_connection((self.route.address, port), _CONNECT_SECONDS).close()
        except OSError as error:
            return (error.strerror or str(error)).lower()
        return None

    def _ready_pods(self) -> set[str]:
        return {
            pod["metadata"]["id"]
            for pod in self._resources("podstatus")
            for each in (pod["spec"] or {}).get("conditions", ())
            if (each["type"], each["status"]) == ("Ready", "True")
        }

    def _no_answer(self, reason: str) -> TemporaryError:
        place = self.route if self.route.port else f"{self.route}:{TALOS_PORT}"
        return TemporaryError(f"{self.name} does not answer on {place}: {reason}")

    def _resources(self, kind: str) -> list[Json]:
        # One JSON object after another, with nothing but white space between them.
        text = self._call("get", kind, "--output=json").output
        return list(json.loads(f"[{_BETWEEN_OBJECTS.sub('},{', text)}]"))

    def _call(
        self, *arguments: Argument, tolerate: str | None = None, seconds: int = _QUICK_SECONDS
    ) -> CommandResult:
        result = self._run(*arguments, seconds=seconds)
        if result.ok or (tolerate and f"code = {tolerate}" in result.reason):
            return result
        kind = TenantryError if "code = InvalidArgument" in result.reason else TemporaryError
        raise kind(f"{self.name} failed `talosctl {arguments[0]}`: {_cause(result)}")

    def _run(self, *arguments: Argument, seconds: int = _QUICK_SECONDS) -> CommandResult:
        self._require_an_address()
        route = self.route
        if route.is_behind_nat and "--insecure" in arguments:  # talosctl would dial the private address
            raise TenantryError(f"{self.name} is behind NAT, so it takes its first config only as user data.")
        target = ("--endpoints", route.endpoint, "--nodes", route.node)

        def run_as(login: str) -> CommandResult:
            for _ in range(_TRIES_BEHIND_NAT if route.is_behind_nat else 1):
                result = talosctl.run(
                    *arguments, *target, "--talosconfig", FileArgument(login), timeout=seconds
                )
                trace("talos", f"{arguments[0]} {route}", "ok" if result.ok else "failed")
                if result.ok or not _NOT_SENT.search(result.reason):
                    break
            return result

        result = run_as(self.talosconfig)
        # The node that passes calls on has let this login in. Its refusal of the former would hide the cause.
        if route.is_behind_nat and f"dial tcp {route.node}:" in result.reason:
            return result
        # A certificate that is refused ends the connection, in words that depend on who notices first.
        is_refused = not result.ok and "code = Unavailable" in result.reason
        return run_as(self.former_talosconfig) if is_refused and self.former_talosconfig else result


def _cause(result: CommandResult) -> str:
    return result.reason.rpartition("desc = ")[2].strip('"')
