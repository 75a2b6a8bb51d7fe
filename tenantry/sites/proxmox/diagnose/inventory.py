"""What the cluster-wide lists of a Proxmox site show: drift, and how much of each host is given out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.inventory import Gauge, Inventory, LiveTenant, MachineState
from tenantry.sites.proxmox.plan import access, workloads
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.placement.capacity import Demand
from tenantry.sites.proxmox.plan.snapshot import Guest
from tenantry.sites.proxmox.settings import ProxmoxSettings


@dataclass(frozen=True)
class HostSize:
    name: str
    online: bool
    cpus: int
    memory: int


@dataclass(frozen=True)
class PlacedVm:
    host: str
    cpus: int
    memory: int
    status: str
    vmid: int


@dataclass
class Share:
    """What one tenant's VMs on one host are given."""

    tenant: str
    vms: int = 0
    cpus: int = 0
    memory: int = 0


@dataclass(frozen=True)
class ProxmoxInventory(Inventory[ProxmoxSettings]):
    hosts: Sequence[HostSize]
    ledgers: Mapping[str, Ledger]
    guests: Mapping[int, Guest]
    # Of the ledgers' VMIDs that are not among the guests, those that Proxmox calls free.
    free_vmids: frozenset[int]
    storages: frozenset[str]
    # Each is a path, a role and its holder. Deleting a user or a token deletes its entries.
    acl: frozenset[tuple[str, str, str]]

    def drift(self, tenant: Tenant[ProxmoxSettings]) -> list[str]:
        return list(_drift(tenant, self))

    def external_inputs(self, tenant: Tenant[ProxmoxSettings]) -> str:
        """Returns the addresses in the management tenant's ledger, which the firewall rules let in."""
        hub = tenant.site.firewall.management_tenant or tenant.name
        return self.ledgers[hub].fixed["addresses"] if hub != tenant.name and hub in self.ledgers else ""

    def due_work(self, tenant: Tenant[ProxmoxSettings]) -> str:
        return ", ".join(self._vms_that_must_go(tenant))

    def _vms_that_must_go(self, tenant: Tenant[ProxmoxSettings]) -> Iterator[str]:
        """Yields each VM that a run can now replace, migrate or delete, since its host has come or gone."""
        if (ledger := self.ledgers.get(tenant.name)) is None:
            return
        online = {host.name for host in self.hosts if host.online}
        for node, vmid in ledger.vmids.items():
            if guest := self.guests.get(vmid):
                is_retired, host = ledger.nodes[node].retired, guest.host
                if host in online and is_retired:
                    yield f"VM {vmid} is left over on {host}"
                elif not is_retired and host in (
                    tenant.site.draining if host in online else tenant.site.lost
                ):
                    yield f"VM {vmid} must leave {host}"

    def details(self) -> Mapping[str, object]:
        shares = self._shares()
        return {
            "hosts": [
                {**asdict(host), "tenants": list(map(asdict, shares[host.name]))} for host in self.hosts
            ]
        }

    def gauges(self) -> list[Gauge]:
        shares = [(host, share) for host, found in self._shares().items() for share in found]
        gauges = []
        for name, field in (("cpus", "cpus"), ("memory_bytes", "memory")):
            sizes = [((host.name,), getattr(host, field)) for host in self.hosts]
            given = [((host, share.tenant), getattr(share, field)) for host, share in shares]
            gauges += [
                Gauge(f"host_{name}", "What the host has", ("host",), sizes),
                Gauge(
                    f"tenant_{name}", "What the tenant's VMs on a host are given", ("host", "tenant"), given
                ),
            ]
        return gauges

    def _shares(self) -> dict[str, list[Share]]:
        by_host: dict[str, dict[str, Share]] = {host.name: {} for host in self.hosts}
        for tenant, ledger in sorted(self.ledgers.items()):
            for vm in _placed_vms(ledger, self.guests, self.free_vmids).values():
                if vm.host in by_host and vm.status != "gone":
                    share = by_host[vm.host].setdefault(tenant, Share(tenant))
                    share.vms += 1
                    share.cpus += vm.cpus
                    share.memory += vm.memory
        return {host: list(shares.values()) for host, shares in by_host.items()}


def unlisted_vmids(ledgers: Mapping[str, Ledger], guests: Mapping[int, Guest]) -> list[int]:
    """Returns the nodes' VMIDs that the list of guests lacks. Each is either free, or hidden from us."""
    return [
        vmid
        for ledger in ledgers.values()
        for node, vmid in ledger.vmids.items()
        if vmid not in guests and not ledger.nodes[node].retired
    ]


def live_tenant(
    ledger: Ledger,
    guests: Mapping[int, Guest],
    free_vmids: Collection[int],
    hosts: Sequence[HostSize],
    encoded: str = "",
) -> LiveTenant:
    """`encoded` is the ledger's text, if that is at hand."""
    offline = {host.name for host in hosts if not host.online}

    def state_of(node: str, vm: PlacedVm) -> MachineState:
        details = {"host": vm.host, "cpus": vm.cpus, "memory": vm.memory}
        if vm.status == "foreign":
            pool = access.pool_id(ledger.tenant)
            command = access.pveum("pool", "modify", pool, "--vms", str(vm.vmid), "--allow-move", "1")
            return MachineState(vm.status, details, f"If VM {vm.vmid} is the tenant's, run: {command}")
        # The list of guests can lag behind that of hosts.
        if vm.host in offline and vm.status != "gone":
            remedy = f"If {vm.host} will not come back, add `lost: [{vm.host}]` to its site in fleet.yaml"
            return MachineState("unknown", details, remedy)
        return MachineState(vm.status, details, holds_data=bool(ledger.nodes[node].hardware.disks))

    machines = {node: state_of(node, vm) for node, vm in _placed_vms(ledger, guests, free_vmids).items()}
    return LiveTenant(
        int(ledger.fixed.get("id", 0)), encoded or ledger.encode(), machines, ledger.ca, ledger.serial
    )


def _placed_vms(
    ledger: Ledger, guests: Mapping[int, Guest], free_vmids: Collection[int]
) -> dict[str, PlacedVm]:
    def placed(node: str, vmid: int) -> PlacedVm:
        size, guest = Demand.from_ledger(ledger.nodes[node].size), guests.get(vmid)
        if guest is None or guest.pool != access.pool_id(ledger.tenant):
            status = "gone" if vmid in free_vmids else "foreign"
            return PlacedVm(ledger.nodes[node].host, size.cpu, size.memory, status, vmid)
        return PlacedVm(guest.host, guest.cpus or size.cpu, guest.memory or size.memory, guest.status, vmid)

    return {node: placed(node, vmid) for node, vmid in ledger.vmids.items() if not ledger.nodes[node].retired}


def _drift(tenant: Tenant[ProxmoxSettings], inventory: ProxmoxInventory) -> Iterator[str]:
    """Compares the site with the ledger, so that a change which is yet to be applied is no drift."""
    ledger = inventory.ledgers[tenant.name]
    for node, vmid in ledger.vmids.items():
        if not ledger.nodes[node].retired and (drift := _vm_drift(ledger, node, vmid, inventory)):
            yield f"VM {vmid} ({node}) {drift}"
    yield from (f"storage {name} is gone" for name in ledger.storages if name not in inventory.storages)
    for identity in workloads.identities(tenant, ledger):
        for holder in (identity.user, identity.token(ledger.token_generation)):
            for right in identity.rights:
                if (right.path, right.role, holder) not in inventory.acl:
                    yield f"{holder} lacks role {right.role} on {right.path}"


def _vm_drift(ledger: Ledger, node: str, vmid: int, inventory: ProxmoxInventory) -> str | None:
    wanted, guest = Demand.from_ledger(ledger.nodes[node].size), inventory.guests.get(vmid)
    if vmid in inventory.free_vmids:
        return "is not in the tenant's pool: it was deleted"
    if guest is None or guest.pool != access.pool_id(ledger.tenant):
        return "is not in the tenant's pool: it was taken out, or another guest has its id"
    if guest.status == "stopped":
        return "is stopped"
    if guest.cpus and wanted.cpu and (guest.cpus, guest.memory) != wanted[:2]:
        size = f"{guest.cpus} vCPUs and {format_size(guest.memory)}"
        return f"has {size}, not {wanted.cpu} and {format_size(wanted.memory)}"
    return None
