"""Chooses a host for each new VM: filters first, then a score."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenantry.fleet.findings import Finding, RefusalError, failed, warning
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.backing import is_host_local
from tenantry.sites.proxmox.plan.hardware import wanted_hardware
from tenantry.sites.proxmox.plan.layout import Layout, Segment
from tenantry.sites.proxmox.plan.ledger import NodeHardware
from tenantry.sites.proxmox.plan.placement.capacity import Capacity, Demand, Footprint
from tenantry.sites.proxmox.plan.placement.suitability import hardware_obstacles, obstacles
from tenantry.sites.proxmox.plan.snapshot import Host, Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings


class Request(NamedTuple):
    """What one VM asks of a host."""

    pool: str
    hardware: NodeHardware
    # Of a VM that exists. A new one's depends on the host.
    boot_storage: str | None = None


class Placer:
    """Places the VMs of one run.

    It remembers them, so that they spread out and no free memory counts twice.
    """

    def __init__(
        self,
        tenant: Tenant[ProxmoxSettings],
        layout: Layout,
        volumes: Collection[Mapping[str, str]],
        snapshot: Snapshot,
        capacity: Capacity,
    ) -> None:
        self._tenant = tenant
        self._snapshot = snapshot
        self._capacity = capacity
        self._hosts = {host.name: host for host in sorted(snapshot.hosts, key=lambda host: host.name)}
        self._layout = layout
        self._volumes = volumes
        self._known_obstacles: dict[tuple[str, Request], list[Finding]] = {}
        self._may_have_volumes = any(map(is_host_local, volumes)) and bool(snapshot.configs)
        self._pools: dict[str, Counter[str]] = defaultdict(Counter)

    def keep(
        self,
        node: str,
        request: Request,
        host: str,
        size: Demand,
        had: NodeHardware,
        rewired: Sequence[Segment],
    ) -> None:
        """Records a VM that exists, and has had this size and hardware. What it gains must fit on its host.

        `rewired` are the segments of the NICs that it does not have yet as they are planned.
        """
        wanted, found = request.hardware, self._hosts.get(host)
        before = Footprint.of(size, had, self._boot_storage(host, request))
        growth = self._footprint(host, request).beyond(before)
        reasons: list[Finding] = []
        if found and found.online:
            disks = tuple(
                disk for disk in wanted.disks if disk.storage in growth.disks and disk not in had.disks
            )
            gains = NodeHardware(disks=disks, pci=tuple(growth.devices))
            reasons += hardware_obstacles(self._snapshot, found, gains, rewired)
        if found and not reasons and growth != Footprint():
            reasons += self._lacks_room(host, request.pool, growth)
        if reasons:
            raise self._refusal_error(f"{node} cannot grow on its host", {host: reasons})
        self._take(host, request.pool, growth)

    def place(self, node: str, request: Request, former: str | None, chosen: str | None) -> str:
        """Picks the host of a new VM, or of one that migrates.

        `former` is the host of the VM that it replaces, and `chosen` was picked earlier in this run.
        """
        pool = request.pool
        reasons = {name: self._reasons_against(name, request) for name in self._hosts}
        volume_hosts = self._volume_hosts(former, request) if former and pool != CONTROL_PLANE else []
        if volume_hosts and all(reasons[name] for name in volume_hosts):
            problem = f"{node} must go to {' or '.join(volume_hosts)}, where its volumes may be"
            remedy = "to do without them, name that host in the site's `draining` or `lost`"
            raise self._refusal_error(f"{problem} ({remedy})", {name: reasons[name] for name in volume_hosts})
        candidates = [host for name, host in self._hosts.items() if not reasons[name]]
        if not candidates:
            raise self._refusal_error(f"no host can take {node}", reasons)
        best = min(candidates, key=lambda host: (host.name != chosen, self._score(host, pool, former)))
        self._take(best.name, pool, self._footprint(best.name, request))
        return best.name

    def warnings(self) -> Iterator[Finding]:
        """Warns of a crowded control plane. Call it once everything is placed."""
        if self._tenant.is_hosted:
            return
        spread = self._pools[CONTROL_PLANE]
        hardware = wanted_hardware(self._tenant.site, self._tenant.pools[CONTROL_PLANE], NodeHardware())
        request = Request(CONTROL_PLANE, hardware)
        for host in sorted(name for name, count in spread.items() if count > 1):
            others = {name: self._reasons_against(name, request) for name in self._hosts if not spread[name]}
            if free := [name for name, reasons in others.items() if not reasons]:
                why = f"{free[0]} has room now, so migrate one there"
            else:
                reasons = (f"{name}: {found[0].message}" for name, found in others.items())
                why = "; ".join(reasons) or f"the site has only {', '.join(self._hosts)}"
            yield warning(
                "control-plane-crowded", f"{spread[host]} control-plane nodes share host {host} ({why})"
            )

    def _score(self, host: Host, pool: str, former: str | None) -> tuple[float, ...]:
        """Ranks a host for a VM of this pool. Lower is better."""
        is_former, peers = host.name == former, self._pools[pool][host.name]
        has_volumes = host.name in self._snapshot.hosts_with_detached_volumes
        return (
            peers if pool == CONTROL_PLANE else 0,
            not (is_former and has_volumes),
            not self._has_stranded_volumes(host.name),
            not (former and has_volumes),
            not is_former,
            peers,
            self._capacity.load(host),
        )

    def _volume_hosts(self, former: str, request: Request) -> list[str]:
        """Returns the hosts that may have a lost worker's volumes.

        The worker may have been migrated since the ledger named its host.
        """
        allowed = [
            name
            for name, host in self._hosts.items()
            if self._tenant.site.takes_vms(name)
            and self._is_of_pool(name, request.pool)
            and host.devices.keys() >= {*request.hardware.pci}
        ]
        if former in allowed and former in self._snapshot.hosts_with_detached_volumes:
            return [former]
        # A host that is down cannot say that it has none.
        may_hold_volumes = former in allowed and self._may_have_volumes and not self._hosts[former].online
        if stranded := list(filter(self._has_stranded_volumes, allowed)):
            return stranded
        return [former] if may_hold_volumes else []

    def _has_stranded_volumes(self, host: str) -> bool:
        schedulable = self._tenant.control_plane_is_schedulable
        nodes = sum(
            hosts[host] for pool, hosts in self._pools.items() if schedulable or pool != CONTROL_PLANE
        )
        return host in self._snapshot.hosts_with_detached_volumes and not nodes

    def _reasons_against(self, host: str, request: Request) -> list[Finding]:
        if (host, request) not in self._known_obstacles:
            self._known_obstacles[host, request] = self._obstacles(self._hosts[host], request)
        known = self._known_obstacles[host, request]
        return known or self._lacks_room(host, request.pool, self._footprint(host, request))

    def _obstacles(self, host: Host, request: Request) -> list[Finding]:
        if not self._is_of_pool(host.name, request.pool):
            return [failed("host-not-allowed", "it is not among the pool's `hosts`")]
        layout, boot_storage = self._layout, self._boot_storage(host.name, request)
        segments = [layout.networks[name].segment for name in request.hardware.networks]
        common = obstacles(
            self._tenant.site, self._snapshot, host, layout.segment, self._volumes, boot_storage
        )
        return list(common) or list(hardware_obstacles(self._snapshot, host, request.hardware, segments))

    def _is_of_pool(self, host: str, pool: str) -> bool:
        hosts = self._tenant.pools[pool].hosts
        return not hosts or host in hosts

    def _boot_storage(self, host: str, request: Request) -> str:
        return request.boot_storage or self._tenant.site.boot_storage(host, self._tenant.name)

    def _footprint(self, host: str, request: Request) -> Footprint:
        size = Demand.for_pool(self._tenant.pools[request.pool])
        return Footprint.of(size, request.hardware, self._boot_storage(host, request))

    def _lacks_room(self, name: str, pool: str, more: Footprint) -> list[Finding]:
        host, cpus = self._hosts[name], self._tenant.pools[pool].cpu
        reasons = list(self._capacity.shortfalls(host, more))
        if host.figures and cpus > host.figures.cpus:
            reasons.append(f"it has {host.figures.cpus} CPUs, and so cannot start a VM with {cpus}")
        return [failed("no-room", reason) for reason in reasons]

    def _take(self, host: str, pool: str, more: Footprint) -> None:
        self._pools[pool][host] += 1
        self._capacity.reserve(host, more)

    def _refusal_error(self, problem: str, reasons: Mapping[str, list[Finding]]) -> RefusalError:
        return RefusalError(self._tenant.name, [failed("no-host-fits", f"{problem}:"), *by_host(reasons)])


def by_host(findings: Mapping[str, list[Finding]]) -> list[Finding]:
    """Merges equal findings, and starts each with the names of the hosts that it holds for."""
    hosts: dict[Finding, list[str]] = defaultdict(list)
    for host, found in findings.items():
        for finding in found:
            hosts[finding].append(host)
    return [
        replace(each, message=f"{'each of ' if len(names) > 1 else ''}{', '.join(names)}: {each.message}")
        for each, names in hosts.items()
    ]
