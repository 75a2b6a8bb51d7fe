"""Plans the tenant's VMs: those that stay, those to make, and those that leave."""

from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address

from tenantry.fleet.findings import Finding
from tenantry.fleet.plan.cluster import LeavingMachine, Machine, Size
from tenantry.sites.cloud.plan.addresses import AddressPool
from tenantry.sites.cloud.plan.cluster import behind_nat, cloud_machine
from tenantry.sites.cloud.plan.marks import IDENTITY, Stage
from tenantry.sites.cloud.plan.offers import OfferChooser
from tenantry.sites.cloudstack.plan.firewall import talos_port_of
from tenantry.sites.cloudstack.plan.model import PLATFORM, CloudStackTenant
from tenantry.sites.cloudstack.plan.snapshot import Snapshot, Vm


def staying_vms(tenant: CloudStackTenant, snapshot: Snapshot) -> dict[str, Vm]:
    """Returns the wanted VMs that are kept. One that is held or retired is made again."""
    return {
        name: vm
        for name, vm in snapshot.holdings.vms_of(tenant.name).items()
        if name in tenant.virtual_nodes and vm.stage is Stage.STARTED
    }


def size_of(vm: Vm, snapshot: Snapshot) -> Size:
    return replace(vm.size, disk=snapshot.disks.get(vm.id, 0))


def plan_machines(
    tenant: CloudStackTenant, snapshot: Snapshot, api_address: IPv4Address, identity: str
) -> tuple[list[Machine], list[Finding]]:
    """Returns each node's machine, and the failures and warnings. A node with a failure is left out.

    `identity` is that of the VMs which this run makes.
    """
    staying, addresses = staying_vms(tenant, snapshot), _private_addresses(tenant, snapshot)
    machines: list[Machine] = []
    findings: list[Finding] = []
    for node, pool in tenant.virtual_nodes.items():
        vm, chooser = staying.get(node), OfferChooser(tenant, pool, snapshot.catalog.offers)
        live = size_of(vm, snapshot) if vm else None
        if isinstance(size := chooser.choose(live), Finding):
            findings.append(size)
            continue
        findings += chooser.warnings(size, live)
        own_identity = vm.labels.get(IDENTITY, "") if vm else identity
        machine = cloud_machine(tenant, node, own_identity, size, platform=PLATFORM)
        machines.append(_dialled_at(tenant, machine, api_address, addresses.address_of(node)))
    return machines, findings


def leaving_machines(
    tenant: CloudStackTenant, snapshot: Snapshot, api_address: IPv4Address
) -> Iterator[LeavingMachine]:
    for name, vm in sorted(snapshot.holdings.vms_of(tenant.name).items()):
        if name not in tenant.virtual_nodes:
            identity, size = vm.labels.get(IDENTITY, ""), size_of(vm, snapshot)
            machine = cloud_machine(tenant, name, identity, size, platform=PLATFORM)
            yield LeavingMachine(
                _dialled_at(tenant, machine, api_address, vm.address), is_reachable=vm.state != "Unknown"
            )


def _dialled_at(
    tenant: CloudStackTenant, machine: Machine, public: IPv4Address, private: IPv4Address | None
) -> Machine:
    port = talos_port_of(tenant, private) if tenant.is_hosted and private else 0
    return replace(behind_nat(machine, public, private), talos_port=port)


def _private_addresses(tenant: CloudStackTenant, snapshot: Snapshot) -> AddressPool:
    given: list[tuple[str, IPv4Address | None]] = []
    if network := snapshot.holdings.network_of(tenant.name):
        given += network.nodes.items()
        given += [
            (each.name, each.address) for each in snapshot.holdings.vms if network.id in each.network_ids
        ]
    return AddressPool(tenant.name, tenant.site.network_of(tenant.name), given)
