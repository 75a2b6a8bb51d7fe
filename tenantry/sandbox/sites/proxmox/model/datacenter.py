"""Holds the whole state of one simulated Proxmox cluster."""

import asyncio
import inspect
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Any

from tenantry.sandbox import background
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.sites.proxmox.model.access import AccessControl
from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.model.firewall import Firewall
from tenantry.sandbox.sites.proxmox.model.guests import Vm
from tenantry.sandbox.sites.proxmox.model.host_network import HostNetwork
from tenantry.sandbox.sites.proxmox.model.storage import GIB, Storage, Stores

RELEASES = {"8.4": "8.4.21", "9": "9.1.3", "9.2": "9.2.11"}
HOST_CPUS = 64
HOST_MEMORY = 256 * GIB
_USUAL_MTU = 1500


@dataclass
class Task:
    upid: str
    owner: str
    work: asyncio.Task[str]


class Datacenter:
    def __init__(self, version: str, hosts: int, faults: Faults, subnet: IPv4Network) -> None:
        self.release = RELEASES[version]
        self.major = int(version[0])
        self.hosts = [f"pve{number}" for number in range(1, hosts + 1)]
        self.addresses = {host: subnet[100 + n if n else 1] for n, host in enumerate(self.hosts)}
        self.networks = {host: HostNetwork(address) for host, address in self.addresses.items()}
        self.faults = faults
        # The guests that are HA resources, with the state that HA has brought each to.
        self.ha: dict[int, str] = {}
        # How long a host waits for the answer to a call that it has forwarded to another.
        self.forward_seconds: float = 30
        # How long a task waits for a storage's lock.
        self.lock_seconds: float = 10
        self.access = AccessControl(self.major)
        self.stores = Stores()
        self.vms: dict[int, Vm] = {}
        self.firewall_options: dict[str, Any] = {}
        self.firewalls: dict[int, Firewall] = defaultdict(Firewall)
        # Each zone's hosts, and each VNet's zone.
        self.zones: dict[str, list[str]] = {}
        self.vnets: dict[str, str] = {}
        self.pending_vnets: dict[str, str] = {}
        self.pci_mappings: dict[str, dict[str, Any]] = {}
        self.tasks: dict[str, Task] = {}
        self.tickets: dict[str, tuple[str, str]] = {}
        local = Storage(
            "local", {"type": "dir", "path": "/var/lib/vz", "content": "backup,import,iso,vztmpl"}
        )
        thin = Storage(
            "local-lvm", {"type": "lvmthin", "vgname": "pve", "thinpool": "data", "content": "images"}
        )
        self.stores.defined = {"local": local, "local-lvm": thin}
        self.stores.prepared.add(thin.backing)

    def is_online(self, host: str) -> bool:
        return not self.faults.is_down(host)

    @property
    def first_online_host(self) -> str:
        return next(filter(self.is_online, self.hosts), self.hosts[0])

    @property
    def has_quorum(self) -> bool:
        return sum(map(self.is_online, self.hosts)) * 2 > len(self.hosts)

    def vnets_on(self, host: str) -> dict[str, str]:
        return {name: zone for name, zone in self.vnets.items() if host in self.zones[zone]}

    def mtu_of(self, host: str, bridge: str) -> int:
        return int(self.networks[host].interfaces.get(bridge, {}).get("mtu", _USUAL_MTU))

    def vm(self, host: str, vmid: int) -> Vm:
        if vmid not in self.vms or self.vms[vmid].host != host:
            raise ApiError(f"Configuration file 'nodes/{host}/qemu-server/{vmid}.conf' does not exist")
        return self.vms[vmid]

    def start_task(
        self,
        host: str,
        kind: str,
        subject: object,
        owner: str,
        work: Callable[[], object],
        undo: Callable[[], object] = lambda: None,
    ) -> str:
        """Runs `work` in the background, subject to any fault on its kind, and returns the task's UPID."""
        fault = self.faults.for_task(kind)

        async def run() -> str:
            await asyncio.sleep(fault.delay if fault else 0)
            try:
                if fault and fault.effect == "fail":
                    raise ApiError(fault.message)
                with self.access.changing():
                    result = undo() if fault and fault.effect == "ignore" else work()
                if inspect.isawaitable(result):
                    await result
            except ApiError as error:
                with self.access.changing():
                    undo()
                return str(error)
            return "OK"

        serial = len(self.tasks) + 1
        upid = f"UPID:{host}:{serial:08X}:{serial:08X}:{int(time.time()):08X}:{kind}:{subject}:{owner}:"
        self.tasks[upid] = Task(upid, owner, background.start(run()))
        return upid
