"""What a sweep sees of the tenants' projects: their machines, what was changed by hand, and what they use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from tenantry.sites.cloud.diagnose.servers import drift, state_of
from tenantry.sites.cloud.diagnose.tenants import live_and_damaged, live_tenant
from tenantry.sites.cloud.plan.marks import MarkError
from tenantry.sites.inventory import Gauge, Inventory, LiveTenant, MachineState
from tenantry.sites.openstack.diagnose import network_drift
from tenantry.sites.openstack.plan import names
from tenantry.sites.openstack.plan.collections import PORTS, SERVERS
from tenantry.sites.openstack.plan.model import OpenStackTenant
from tenantry.sites.openstack.plan.record import record_in
from tenantry.sites.openstack.plan.servers import ZONE
from tenantry.sites.openstack.plan.snapshot import Contents, Item, size_of
from tenantry.sites.openstack.settings import OpenStackSettings

_STATUSES = {"ACTIVE": "running", "MIGRATING": "running", "SHUTOFF": "stopped"}


@dataclass(frozen=True, kw_only=True)
class OpenStackInventory(Inventory[OpenStackSettings]):
    # By tenant.
    projects: Mapping[str, Contents] = field(default_factory=dict)

    @classmethod
    def of(cls, projects: Iterable[Contents], unread: Mapping[str, str]) -> Self:
        """`unread` says why each of the other projects could not be read."""
        by_tenant = {each.tenant: each for each in projects}
        live, damaged = live_and_damaged(by_tenant, _live_tenant)
        return cls(live, damaged={**unread, **damaged}, projects=by_tenant)

    def drift(self, tenant: OpenStackTenant) -> list[str]:
        of_servers = drift(
            tenant, self.tenants[tenant.name].machines, when_absent="and its port were deleted"
        )
        return [*of_servers, *network_drift.find(tenant, self.projects[tenant.name])]

    def details(self) -> Mapping[str, object]:
        sizes = [
            size_of(each) for contents in self.projects.values() for each in contents.own(SERVERS).values()
        ]
        return {
            "servers": len(sizes),
            "cpus": sum(each.cpu for each in sizes),
            "memory": sum(each.memory for each in sizes),
        }

    def gauges(self) -> list[Gauge]:
        def samples(size: str) -> list[tuple[tuple[str, str], float]]:
            sums: dict[tuple[str, str], float] = {}
            for tenant, contents in self.projects.items():
                for server in contents.own(SERVERS).values():
                    key = server.row.get(ZONE) or "", tenant
                    sums[key] = sums.get(key, 0) + getattr(size_of(server), size)
            return sorted(sums.items())

        description = "What the tenant's servers in a location have"
        return [
            Gauge(f"project_{name}", description, ("location", "tenant"), samples(size))
            for name, size in (("cpus", "cpu"), ("memory_bytes", "memory"))
        ]


def _live_tenant(name: str, contents: Contents) -> LiveTenant | None:
    if record := record_in(contents):
        return live_tenant(record.mark, machine_states(contents))
    if contents.own(SERVERS):
        raise MarkError(
            f"Its servers are there, but not the security group {names.RECORD}. To make that again, "
            f"run: tenantry up {name} --refresh"
        )
    return None


def status_of(server: Item) -> str:
    """Returns `running`, `stopped`, or Nova's own word."""
    return _STATUSES.get(server.row["status"], str(server.row["status"]))


def machine_states(contents: Contents) -> dict[str, MachineState]:
    """Returns the state of each node's server. A node's port outlives its server, and so remembers it."""
    present = {each.id for each in contents.every(SERVERS)}
    ports = {
        node: port for node, port in contents.own(PORTS).items() if node != names.vip_port(contents.tenant)
    }
    states = {}
    for node, port in ports.items():
        remedy = f"Name its server {node} again, and put its metadata back as `tenantry doctor` shows"
        is_held_by_another = port.row["device_id"] in present
        states[node] = MachineState("foreign", remedy=remedy) if is_held_by_another else MachineState("gone")
    for node, server in contents.own(SERVERS).items():
        if server.name == node:
            states[node] = _state_of(server, ports.get(node))
    return states


def _state_of(server: Item, port: Item | None) -> MachineState:
    size, status = size_of(server), status_of(server)
    details = {
        "location": server.row.get(ZONE) or "",
        "serverType": size.model,
        "cpus": size.cpu,
        "memory": size.memory,
    }
    if status not in _STATUSES.values():
        remedy = f"Nova says that it is {status}; see `openstack server show {server.id}`"
        return state_of(server.stage, "unknown", details, remedy)
    # To start a server is also to bring its port up.
    is_cut_off = port is not None and not port.row["admin_state_up"]
    return state_of(server.stage, "stopped" if is_cut_off else status, details)
