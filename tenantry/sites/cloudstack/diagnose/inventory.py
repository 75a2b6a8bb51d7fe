"""What a sweep sees of the tenants' projects: their machines, what was changed by hand, and what they use."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

from tenantry.fleet.findings import failures
from tenantry.sites.cloud.diagnose.servers import drift, state_of
from tenantry.sites.cloud.diagnose.tenants import live_and_damaged, live_tenant
from tenantry.sites.cloud.plan.marks import MarkError
from tenantry.sites.cloudstack.diagnose import network_drift
from tenantry.sites.cloudstack.plan import ownership
from tenantry.sites.cloudstack.plan.model import CloudStackTenant
from tenantry.sites.cloudstack.plan.snapshot import Holdings, Vm
from tenantry.sites.cloudstack.settings import CloudStackSettings
from tenantry.sites.inventory import Gauge, Inventory, LiveTenant, MachineState

_STATUSES = {"Running": "running", "Migrating": "running", "Stopped": "stopped"}


@dataclass(frozen=True, kw_only=True)
class CloudStackInventory(Inventory[CloudStackSettings]):
    zone: str
    # By tenant.
    holdings: Mapping[str, Holdings]

    @classmethod
    def of(cls, site: CloudStackSettings, holdings: Mapping[str, Holdings]) -> Self:
        live, damaged = live_and_damaged(holdings, partial(_live_tenant, site))
        return cls(live, damaged=damaged, zone=site.zone, holdings=holdings)

    def drift(self, tenant: CloudStackTenant) -> list[str]:
        of_vms = drift(tenant, self.tenants[tenant.name].machines, when_absent="was never made")
        return [*of_vms, *network_drift.find(tenant, self.holdings[tenant.name])]

    def details(self) -> Mapping[str, object]:
        sizes = [vm.size for name in self.tenants for vm in self.holdings[name].vms_of(name).values()]
        return {
            "zone": self.zone,
            "servers": len(sizes),
            "cpus": sum(each.cpu for each in sizes),
            "memory": sum(each.memory for each in sizes),
        }

    def gauges(self) -> list[Gauge]:
        def total(tenant: str, field: str) -> float:
            return float(sum(getattr(vm.size, field) for vm in self.holdings[tenant].vms_of(tenant).values()))

        return [
            Gauge(
                f"project_{name}",
                "What the tenant's servers in a location have",
                ("location", "tenant"),
                [((self.zone, tenant), total(tenant, field)) for tenant in sorted(self.tenants)],
            )
            for name, field in (("cpus", "cpu"), ("memory_bytes", "memory"))
        ]


def _live_tenant(site: CloudStackSettings, name: str, holdings: Holdings) -> LiveTenant | None:
    if network := holdings.network_of(name):
        return live_tenant(network.record.mark, machine_states(name, holdings))
    if holdings.vms_of(name):
        problems = failures(ownership.check_project(name, holdings, is_given=bool(site.grant(name).project)))
        raise MarkError(" ".join(["Its VMs are there, but no network has its mark.", *map(str, problems)]))
    return None


def machine_states(tenant: str, holdings: Holdings) -> dict[str, MachineState]:
    """Returns the state of each node's VM. A tag on the network remembers a node whose VM is gone."""
    states = {}
    network = holdings.network_of(tenant)
    for node, address in network.nodes.items() if network else ():
        if any(not vm.is_defunct and (vm.name == node or vm.address == address) for vm in holdings.vms):
            states[node] = MachineState(
                "foreign", remedy=f"Name its VM {node} again, and put its display name back"
            )
        else:
            states[node] = MachineState("gone")
    own = holdings.vms_of(tenant).items()
    return states | {name: _state_of(vm) for name, vm in own if vm.text.partition(" ")[0] == name}


def _state_of(vm: Vm) -> MachineState:
    details = {"serverType": vm.size.model, "cpus": vm.size.cpu, "memory": vm.size.memory}
    status = _STATUSES.get(vm.state, "unknown")
    return state_of(
        vm.stage, status, details, f"CloudStack says that it is {vm.state}" if status == "unknown" else ""
    )
