"""Chooses a host for each new VM: filters first, then a score."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tenantry.fleet.findings import Finding, RefusalError, failed, warning
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.backing import is_host_local
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.placement.capacity import Capacity, Demand
from tenantry.sites.proxmox.plan.placement.suitability import obstacles
from tenantry.sites.proxmox.plan.snapshot import Host, Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings


class Placer:
    """Places the VMs of one run.

    It remembers them, so that they spread out and no free memory counts twice.
    """

    def __init__(
        self,
        tenant: Tenant[ProxmoxSettings],
        layout: Layout,
        volumes: Mapping[str, str] | None,
        snapshot: Snapshot,
        capacity: Capacity,
    ) -> None:
        self._tenant = tenant
        self._snapshot = snapshot
        self._capacity = capacity
        self._hosts = {host.name: host for host in sorted(snapshot.hosts, key=lambda host: host.name)}
        self._obstacles = {
            name: list(obstacles(tenant.site, snapshot, host, layout.segment, volumes))
            for name, host in self._hosts.items()
        }
        self._may_have_volumes = bool(volumes and is_host_local(volumes) and snapshot.configs)
        self._pools: dict[str, Counter[str]] = defaultdict(Counter)

    def keep(self, node: str, host: str, growth: Demand) -> None:
        """Records a VM that exists. It stays on its host, so its growth must fit there."""
        pool = self._tenant.virtual_nodes[node]
        if any(growth) and host in self._hosts and (reasons := self._lacks_room(host, pool, growth)):
            raise self._refusal_error(f"{node} cannot grow on its host", {host: reasons})
        self._take(host, pool, growth)

    def place(self, node: str, former: str | None, chosen: str | None) -> str:
        """Picks the host of a new VM, or of one that migrates.

        `former` is the host of the VM that it replaces, and `chosen` was picked earlier in this run.
        """
        pool = self._tenant.virtual_nodes[node]
        reasons = {name: self._reasons_against(name, pool) for name in self._hosts}
        volume_hosts = self._volume_hosts(former) if former and pool != CONTROL_PLANE else []
        if volume_hosts and all(reasons[name] for name in volume_hosts):
            problem = f"{node} must go to {' or '.join(volume_hosts)}, where its volumes may be"
            remedy = "to do without them, name that host in the site's `draining` or `lost`"
            raise self._refusal_error(f"{problem} ({remedy})", {name: reasons[name] for name in volume_hosts})
        candidates = [host for name, host in self._hosts.items() if not reasons[name]]
        if not candidates:
            raise self._refusal_error(f"no host can take {node}", reasons)
        best = min(candidates, key=lambda host: (host.name != chosen, self._score(host, pool, former)))
        self._take(best.name, pool, Demand.for_pool(self._tenant.pools[pool]))
        return best.name

    def warnings(self) -> Iterator[Finding]:
        """Warns of a crowded control plane. Call it once everything is placed."""
        spread = self._pools[CONTROL_PLANE]
        for host in sorted(name for name, count in spread.items() if count > 1):
            others = {
                name: self._reasons_against(name, CONTROL_PLANE) for name in self._hosts if not spread[name]
            }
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

    def _volume_hosts(self, former: str) -> list[str]:
        """Returns the hosts that may have a lost worker's volumes.

        The worker may have been migrated since the ledger named its host.
        """
        allowed = list(filter(self._tenant.site.takes_vms, self._hosts))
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

    def _reasons_against(self, host: str, pool: str) -> list[Finding]:
        return self._obstacles[host] or self._lacks_room(
            host, pool, Demand.for_pool(self._tenant.pools[pool])
        )

    def _lacks_room(self, name: str, pool: str, more: Demand) -> list[Finding]:
        host, cpus = self._hosts[name], self._tenant.pools[pool].cpu
        reasons = list(self._capacity.shortfalls(host, more))
        if host.figures and cpus > host.figures.cpus:
            reasons.append(f"it has {host.figures.cpus} CPUs, and so cannot start a VM with {cpus}")
        return [failed("no-room", reason) for reason in reasons]

    def _take(self, host: str, pool: str, demand: Demand) -> None:
        self._pools[pool][host] += 1
        self._capacity.reserve(host, demand)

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
