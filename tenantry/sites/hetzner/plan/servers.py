"""Plans the tenant's servers: those that stay, those to make, and those that leave."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from tenantry.fleet.findings import Finding
from tenantry.fleet.plan.cluster import UNALLOCATED, LeavingMachine, Machine, Size
from tenantry.sites.cloud.plan.cluster import cloud_machine
from tenantry.sites.cloud.plan.marks import Stage
from tenantry.sites.hetzner.plan import images, labels
from tenantry.sites.hetzner.plan.addresses import PrivateAddresses
from tenantry.sites.hetzner.plan.model import HetznerTenant, ServerPlan
from tenantry.sites.hetzner.plan.server_types import TypeChooser
from tenantry.sites.hetzner.plan.snapshot import Catalog, Server, Snapshot

PLATFORM = "hcloud"
# Talos boots with net.ifnames=0 on this platform, and the public link comes first.
_PRIVATE_LINK = "eth1"
# Hetzner's limit for a spread group.
SERVERS_PER_GROUP = 10


def staying_servers(tenant: HetznerTenant, snapshot: Snapshot) -> dict[str, Server]:
    """Returns the wanted servers that are kept. One that is held or retired is made again."""
    return {
        name: server
        for name, server in snapshot.servers_of(tenant.name).items()
        if name in tenant.virtual_nodes and server.stage is Stage.STARTED
    }


def plan_servers(
    tenant: HetznerTenant, snapshot: Snapshot, zone: str, addresses: PrivateAddresses, identity: str
) -> tuple[list[ServerPlan], list[Finding]]:
    """Returns each node's server, and the failures and warnings. A node with a failure is left out.

    `identity` is that of the servers which this run makes.
    """
    staying = staying_servers(tenant, snapshot)
    groups = _placement_groups(tenant, snapshot, staying)
    public = {each.name: each.address for each in snapshot.primary_ips if each.owner == tenant.name}
    planned: list[ServerPlan] = []
    findings: list[Finding] = []
    for node, pool in tenant.virtual_nodes.items():
        live, location = staying.get(node), tenant.site.location_of(tenant.pools[pool])
        chooser = TypeChooser(tenant, pool, snapshot.catalog)
        chosen = chooser.choose(live)
        if isinstance(chosen, Finding):
            findings.append(chosen)
            continue
        image = None if live else images.choose(tenant, pool, chosen, snapshot.images)
        if isinstance(image, Finding):
            findings.append(image)
            continue
        findings += chooser.warnings(chosen, live)
        machine = _machine(tenant, node, live.identity if live else identity, chooser.size_of(chosen, live))
        machine = replace(
            machine,
            address=public.get(labels.primary_ip_name(node, location), UNALLOCATED),
            private_address=addresses.of("node", node) if snapshot.catalog.zones[location] == zone else None,
        )
        planned.append(
            ServerPlan(
                machine=machine,
                location=location,
                placement_group=groups.get(node),
                image=image.id if image else None,
            )
        )
    return planned, findings


def sizes_for_scaling(tenant: HetznerTenant, catalog: Catalog) -> dict[str, Size]:
    """Returns what a new server of each scaled pool gets, if there is a type that it could have."""
    sizes = {}
    for name in tenant.scaled_pools:
        chooser = TypeChooser(tenant, name, catalog)
        if not isinstance(chosen := chooser.choose(None), Finding):
            sizes[name] = chooser.size_of(chosen, None)
    return sizes


def leaving_machines(tenant: HetznerTenant, snapshot: Snapshot) -> Iterator[LeavingMachine]:
    for name, server in sorted(snapshot.servers_of(tenant.name).items()):
        if name not in tenant.virtual_nodes:
            size = Size(server.type.cores, server.type.memory, server.disk, server.type.name)
            machine = replace(
                _machine(tenant, name, server.identity, size),
                address=server.address or UNALLOCATED,
                private_address=server.private_address,
            )
            yield LeavingMachine(machine, is_reachable=server.address is not None)


def _machine(tenant: HetznerTenant, node: str, identity: str, size: Size) -> Machine:
    return replace(cloud_machine(tenant, node, identity, size, platform=PLATFORM), private_link=_PRIVATE_LINK)


def _placement_groups(
    tenant: HetznerTenant, snapshot: Snapshot, staying: Mapping[str, Server]
) -> dict[str, str]:
    """Returns each node's group. A new one goes in its pool's first that has room."""
    members = {
        server_id: group.name
        for group in snapshot.placement_groups
        if group.owner == tenant.name
        for server_id in group.server_ids
    }
    # A server that leaves keeps its place until the run ends, and one that is made again keeps it too.
    sizes = Counter(members.values())
    live = snapshot.servers_of(tenant.name)
    chosen = {}
    for node, pool in tenant.virtual_nodes.items():
        if node in live and live[node].id in members:
            chosen[node] = members[live[node].id]
        elif node not in staying:
            names = (labels.placement_group_name(tenant.name, pool, number) for number in count(1))
            chosen[node] = next(name for name in names if sizes[name] < SERVERS_PER_GROUP)
            sizes[chosen[node]] += 1
    return chosen
