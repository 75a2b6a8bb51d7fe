"""A machine while it is powered on: what it is, what its disk holds, and who else is on the network."""

import asyncio
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any, NoReturn

from yarl import URL

from tenantry.sandbox import background
from tenantry.sandbox.devices import Devices
from tenantry.sandbox.kubernetes.client import Json, Login
from tenantry.sandbox.kubernetes.host import Hardware, Host
from tenantry.sandbox.kubernetes.runtime import Runtime
from tenantry.sandbox.talos import server_flags
from tenantry.sandbox.talos.config import MachineConfig
from tenantry.sandbox.talos.trust import ApiTrust

# Stands for any server that a config names but gives no address of. It is never dialled.
_SOMEWHERE_PUBLIC = "203.0.113.1"
# The platforms whose machines are on a LAN. Any other is a cloud's, with a private network.
_ON_A_LAN = ("metal", "nocloud")


@dataclass
class Network:
    """Holds what a node learns of others through discovery, by cluster id and then by address."""

    # How much longer a stage takes.
    delay_of: Callable[[str], float] = lambda _: 0
    # Whether a fault keeps the kubelet at this address from its cluster.
    cannot_register: Callable[[str], bool] = lambda _: False
    etcd_members: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    api_servers: dict[str, dict[str, Login]] = field(default_factory=lambda: defaultdict(dict))
    leaders: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    # The node that signs for a worker, by the endpoint that the worker asks at and the token that it shows.
    trustd: dict[tuple[str, str], "Machine"] = field(default_factory=dict)
    # The machines that are configured and on the network, the Talos API of each, and those with a kubelet.
    members: dict[str, "Machine"] = field(default_factory=dict)
    apis: dict[str, Any] = field(default_factory=dict)
    kubelets: dict[str, Host] = field(default_factory=dict)
    # The address that each etcd member gave when it joined, by the one that it really listens on.
    advertised: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    # Those that the Image Factory has.
    schematics: set[str] = field(default_factory=set)
    # The extensions in each of them that has any.
    extensions: dict[str, list[str]] = field(default_factory=dict)
    # The machine that holds each VIP which is in a private network, by that network's name and the VIP.
    private_vips: dict[tuple[str, str], "Machine"] = field(default_factory=dict)
    # The abstract socket to which API servers send their outgoing connections.
    proxy: str = field(default_factory=lambda: f"tenantry-sandbox-{uuid.uuid4()}")
    runtime: Runtime = field(default_factory=Runtime)

    def holder_of(self, segment: str, vip: str) -> str:
        """Returns where the machine that now holds a private VIP listens, or "" if none can use it."""
        holder = self.private_vips.get((segment, vip))
        return holder.address if holder and holder.hardware.may_send_from(vip) else ""

    def hosts_at(self, node_ip: str) -> list[Host]:
        """Tenants of a cloud have the same private addresses, so several nodes may answer."""
        return [host for host in self.kubelets.values() if host.node_ip == node_ip]


@dataclass
class Machine:
    hardware: Hardware
    # From the cloud-init drive, or from DHCP.
    given_hostname: str
    # Of the image that it was made from, until an installer has written others to its disk.
    talos: str
    schematic: str
    platform: str
    disk: Path
    logs: Path
    network: Network
    # What is plugged in at this moment. A static machine lists nothing.
    devices: Callable[[], Devices] = Devices
    # What a cloud hands it at every boot.
    user_data: str | bytes = ""
    # Tells its hypervisor that it has switched itself off.
    halt: Callable[[], None] = lambda: None
    boot_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    booted_at: float = 0
    # Whether every service has come up in this boot. Until then, an upgrade is on trial.
    has_ended_boot: bool = False
    # What its kubelet has made of it in this boot.
    host: Host | None = None
    kubelet_restarts: int = 0
    api_trust: ApiTrust = field(default_factory=ApiTrust)
    # Why each of the control plane's servers does not start, by name. It is empty for one that does.
    refused_flags: dict[str, str] = field(default_factory=dict)
    # What its static pods were last rendered from, by their key under `cluster`.
    server_settings: dict[str, Json] = field(default_factory=dict)
    # What it has read of its config's manifests in this boot, by id.
    manifests: dict[str, list[Json]] = field(default_factory=dict)
    _config: MachineConfig | None = None
    _reconfigured: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def address(self) -> str:
        """Returns where it listens. Behind NAT, the node itself knows nothing of this address."""
        return self.hardware.address

    @property
    def is_in_a_cloud(self) -> bool:
        return self.platform not in _ON_A_LAN

    @property
    def private_address(self) -> str:
        """Returns its address in a cloud's private network, or "". Any link document switches DHCP off."""
        address, config = self.hardware.private_address(), self.config
        links, leases = config.of_kind("LinkConfig"), config.of_kind("DHCPv4Config")
        given = [each["address"] for link in links for each in link.get("addresses", ())]
        # OpenStack's metadata asks for DHCP, whatever the config says.
        is_default = not (links or leases) or self.platform == "openstack"
        is_leased = is_default or any(each["name"] == self.private_link for each in leases)
        return address if is_leased or any(each.partition("/")[0] == address for each in given) else ""

    @property
    def addresses(self) -> list[str]:
        public = "" if self.hardware.is_behind_nat else self.address
        return list(filter(None, [public, self.private_address]))

    @property
    def node_ip(self) -> str | None:
        """Returns the kubelet's address, or None while its config allows none that the machine has."""
        return self._first_in(self.config.at("machine.kubelet.nodeIP.validSubnets", ()), self.addresses[::-1])

    @property
    def etcd_address(self) -> str | None:
        return self._first_in(self.config.at("cluster.etcd.advertisedSubnets", ()), self.addresses)

    @property
    def link(self) -> str:
        return "enp1s0" if self.platform == "metal" else "eth0"

    @property
    def private_link(self) -> str:
        return self.link if self.hardware.is_behind_nat else "eth1"

    @property
    def ephemeral(self) -> Path:
        return self.disk / "ephemeral"

    @property
    def is_installed(self) -> bool:
        return (self.disk / "installed").exists()

    @property
    def is_configured(self) -> bool:
        return self._config is not None

    @property
    def config(self) -> MachineConfig:
        assert self._config, "the machine is in maintenance mode"
        return self._config

    @property
    def hostname(self) -> str:
        return (self._config and self._config.hostname) or self.given_hostname

    @property
    def cluster(self) -> str:
        return str(self.config.at("cluster.id"))

    @property
    def extensions(self) -> list[str]:
        return [each.rpartition("/")[2] for each in self.network.extensions.get(self.schematic, ())]

    @property
    def virtual_addresses(self) -> list[str]:
        older = self.config.at("machine.network.interfaces", ())
        return [
            *(each["name"] for each in self.config.of_kind("Layer2VIPConfig") if each["link"] == self.link),
            *(each["vip"]["ip"] for each in older if each.get("vip") and each.get("interface") == self.link),
        ]

    @property
    def is_on_the_network(self) -> bool:
        """Says whether the config leaves the machine its address.

        Any link document switches DHCP off, and one for this link replaces what cloud-init gave.
        """
        if self.hardware.is_behind_nat:
            return bool(self.private_address)
        links = self.config.of_kind("LinkConfig")
        own = [
            each["address"]
            for link in links
            if link["name"] == self.link
            for each in link.get("addresses", ())
        ]
        if own:
            return any(address.partition("/")[0] == self.address for address in own)
        return self.platform != "metal" or not links

    @property
    def blocked_on(self) -> str | None:
        """Returns Talos's message if a firewall blocks something that the kubelet and etcd need to start."""
        config, reaches = self.config, self.hardware.reaches
        resolvers = [each["address"] for d in config.of_kind("ResolverConfig") for each in d["nameservers"]]
        clocks = [
            name for document in config.of_kind("TimeSyncConfig") for name in document["ntp"]["servers"]
        ]
        if not any(reaches(_address(each), 53, "udp") for each in resolvers or [""]) or not any(
            reaches(_address(each), 123, "udp") for each in clocks or [""]
        ):
            return "Waiting for time sync"
        return None if self.reaches_a_registry else "Running pre state"

    @property
    def reaches_a_registry(self) -> bool:
        config = self.config
        mirrors = config.mirrors_of("ghcr.io")
        proxy = config.at("machine.env.https_proxy")
        sources = map(URL, [proxy] if proxy else mirrors or ["https://registry"])
        return any(self.hardware.reaches(_address(url.host or ""), url.port or 0) for url in sources)

    def boot(self) -> bool:
        """Loads what is installed on the disk, and returns whether that includes a config."""
        stored = self.disk / "config.yaml"
        self.boot_id, self.booted_at = str(uuid.uuid4()), time.monotonic()
        self.has_ended_boot, self.host = False, None
        self.manifests = {}
        if (installed := self.disk / "installed").exists():
            self.talos, self.schematic = installed.read_text().split()
        self._config = MachineConfig(stored.read_text()) if stored.exists() else None
        self.server_settings, self.refused_flags = {}, {}
        self._render_static_pods()
        return self.is_configured

    def store(self, config: MachineConfig) -> None:
        self.disk.mkdir(parents=True, exist_ok=True)
        (self.disk / "config.yaml").write_text(config.text)

    def install(self, image: str, config: MachineConfig) -> None:
        """Installs an image for the next boot. Raises if it cannot be pulled, or is not for this machine."""
        registry = image.partition("/")[0]
        # The Image Factory on loopback speaks plain HTTP, which Talos uses only where a mirror says so.
        if registry.startswith("127.") and f"http://{registry}" not in config.mirrors_of(registry):
            raise LookupError(
                f'failed to resolve reference {image!r}: Head "https://{registry}/v2/": '
                "http: server gave HTTP response to HTTPS client"
            )
        found = re.fullmatch(rf"[^/]+/{self.platform}-installer/(\w+):(v1\.1[23]\.\d+)", image)
        if not (found and found[1] in self.network.schematics):
            raise LookupError(f"failed to resolve reference {image!r}: not found")
        self.disk.mkdir(parents=True, exist_ok=True)
        (self.disk / "installed").write_text(f"{found[2]} {found[1]}")

    def upgrade(self, image: str) -> None:
        """Installs an image, and keeps the running one to fall back on."""
        self.install(image, self.config)
        (self.disk / "fallback").write_text(f"{self.talos} {self.schematic}")

    def end_boot(self) -> None:
        self.has_ended_boot = True
        (self.disk / "fallback").unlink(missing_ok=True)

    def roll_back(self) -> None:
        if (fallback := self.disk / "fallback").exists():
            fallback.replace(self.disk / "installed")

    def apply(self, config: MachineConfig) -> None:
        self._config = config
        self._render_static_pods()
        self._reconfigured.set()
        self._reconfigured = asyncio.Event()

    async def restart_on_change(
        self, inputs: Callable[[], object], service: Callable[[], background.Work]
    ) -> NoReturn:
        """Runs a service, and restarts it whenever a new config changes what it depends on."""
        while True:
            started_with = inputs()
            async with background.running(service()):
                await self.change_of(inputs, started_with)

    async def change_of(self, inputs: Callable[[], object], before: object) -> None:
        while inputs() == before:
            await self._reconfigured.wait()

    def _first_in(self, subnets: Sequence[str], addresses: Sequence[str]) -> str | None:
        """Applies Talos's filter, in which a later entry overrides an earlier one and `!` excludes."""

        def passes(address: str) -> bool:
            matching = [
                each for each in subnets if ip_address(address) in ip_network(each.lstrip("!"), False)
            ]
            return not matching[-1].startswith("!") if matching else not subnets

        chooses = self.is_in_a_cloud or self.hardware.is_behind_nat
        return next(filter(passes, addresses), None) if chooses else self.address

    def _render_static_pods(self) -> None:
        """Stops at a server that has a denied flag, so it and those after it keep what they had."""
        if not (self._config and self._config.is_control_plane):
            return
        for part in ("apiServer", "controllerManager", "scheduler"):
            if server_flags.denied(self._config, part):
                return
            self.server_settings[part] = self._config.at(f"cluster.{part}")


def _address(host: str) -> str:
    return host if re.fullmatch(r"[\d.]+", host) else _SOMEWHERE_PUBLIC
