"""Plans the tenant's servers: those that stay, those to make, and those that leave."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.plan.cluster import UNALLOCATED, LeavingMachine, Machine, Size
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.schema.values import GIB, format_size
from tenantry.sites.cloud.plan import marks
from tenantry.sites.cloud.plan.addresses import AddressPool
from tenantry.sites.cloud.plan.cluster import behind_nat, cloud_machine
from tenantry.sites.cloud.plan.marks import Stage
from tenantry.sites.cloud.plan.offers import Offer, OfferChooser
from tenantry.sites.openstack.plan import names
from tenantry.sites.openstack.plan.collections import IMAGES, PORTS, SERVER_GROUPS, SERVERS, VOLUME
from tenantry.sites.openstack.plan.model import OpenStackTenant, ServerPlan, public_address
from tenantry.sites.openstack.plan.record import Endpoint
from tenantry.sites.openstack.plan.snapshot import Contents, Item, Snapshot, address_of, size_of

PLATFORM = "openstack"
ZONE = "OS-EXT-AZ:availability_zone"
HARD, SOFT = "anti-affinity", "soft-anti-affinity"


class ServerPlanner:
    def __init__(self, tenant: OpenStackTenant, snapshot: Snapshot, endpoint: Endpoint) -> None:
        self._tenant, self._snapshot, self._endpoint = tenant, snapshot, endpoint
        self._contents = snapshot.contents
        self.addresses = _address_pool(tenant, snapshot.contents)
        self.findings: list[Finding] = []
        # As in the plan.
        self.images: dict[str, str] = {}
        self.groups: dict[str, str] = {}

    def wanted(self, identity: str) -> list[ServerPlan]:
        """Returns each node's server, but none for a node with a failure. New ones get this identity."""
        live = self._contents.own(SERVERS)
        # One that is held or retired is made again.
        staying = {node: each for node, each in live.items() if each.stage is Stage.STARTED}
        planned = (
            self._kept(node, pool, staying[node]) if node in staying else self._new(node, pool, identity)
            for node, pool in self._tenant.virtual_nodes.items()
        )
        return list(filter(None, planned))

    def leaving(self) -> Iterator[LeavingMachine]:
        for node, server in sorted(self._contents.own(SERVERS).items()):
            if node not in self._tenant.virtual_nodes:
                machine = self._machine(node, server.labels.get(marks.IDENTITY, ""), size_of(server))
                yield LeavingMachine(machine, is_reachable=machine.address != UNALLOCATED)

    @property
    def offers(self) -> list[Offer]:
        """Those for a new server. A flavor without a disk needs a volume to boot from."""
        has_volumes = VOLUME in self._snapshot.access.endpoints
        return [each.offer for each in self._snapshot.flavors if each.offer.disk or has_volumes]

    def _new(self, node: str, pool: str, identity: str) -> ServerPlan | None:
        tenant = self._tenant
        if (size := self._size(pool, self.offers, None)) is None:
            return None
        flavor = next(each for each in self._snapshot.flavors if each.offer.name == size.model)
        boot_volume = 0 if flavor.offer.disk else -(-size.disk // GIB)
        schematic, talos = Schematic.of_pool(tenant, pool), tenant.settings.talos
        image = f"talos-{talos}-{schematic.id[:12]}"
        self.images[image] = schematic.disk_image(tenant.site.image_factory, PLATFORM, talos)
        group, self.groups[group] = self._group_for(pool)
        return ServerPlan(
            machine=self._machine(node, identity, replace(size, disk=boot_volume * GIB or size.disk)),
            is_new=True,
            location=tenant.site.location_of(tenant.pools[pool]),
            image=image,
            group=group,
            flavor_id=flavor.id,
            boot_volume=boot_volume,
        )

    def _kept(self, node: str, pool: str, server: Item) -> ServerPlan | None:
        live, offers = size_of(server), [each.offer for each in self._snapshot.flavors]
        has_boot_volume = names.BOOT_VOLUME in server.labels
        # Nova gives a flavor's disk only to a server that boots from its host.
        usable = (
            [replace(each, disk=0) for each in offers] if has_boot_volume else [e for e in offers if e.disk]
        )
        if (size := self._size(pool, usable, live)) is None:
            return None
        if has_boot_volume and size.disk != live.disk:
            self._refuse_edit(node, f"grow its boot volume of {format_size(live.disk)}", "disk")
        location = self._tenant.site.location_of(self._tenant.pools[pool])
        if location not in ("", server.row.get(ZONE) or location):
            self._refuse_edit(node, f"move from {server.row[ZONE]} to {location}", "location")
        # Glance may refuse to delete an image that a server was made from.
        if (image := server.labels.get(names.IMAGE, "")) in self._contents.own(IMAGES):
            self.images.setdefault(image, "")
        return ServerPlan(
            machine=self._machine(node, server.labels.get(marks.IDENTITY, ""), size),
            is_new=False,
            location=server.row.get(ZONE) or "",
            image=image if image in self.images else "",
            group=self._group_of(server, pool),
        )

    def _size(self, pool: str, offers: Sequence[Offer], live: Size | None) -> Size | None:
        chooser = OfferChooser(self._tenant, pool, offers)
        if isinstance(size := chooser.choose(live), Finding):
            self.findings.append(size)
            return None
        self.findings += chooser.warnings(size, live)
        return size

    def _refuse_edit(self, node: str, change: str, field: str) -> None:
        remedy = f"put `{field}` back, or replace the node by naming it in `retired`"
        self.findings.append(failed("cannot-change", f"{node} cannot {change}; {remedy}"))

    def _group_for(self, pool: str) -> tuple[str, str]:
        """Returns the key and the policy. Nova fixes a group's policy, and a server's group."""
        policy = HARD if pool == CONTROL_PLANE and self._tenant.site.anti_affinity == "hard" else SOFT
        return f"{self._tenant.name}-{pool}-{policy}", policy

    def _group_of(self, server: Item, pool: str) -> str:
        groups = self._contents.own(SERVER_GROUPS)
        key = next((key for key, each in groups.items() if server.id in each.row["members"]), "")
        if key:
            self.groups[key] = groups[key].row["policy"]
        if key != (wanted := self._group_for(pool)[0]):
            remedy = "a server cannot change its group, so replace the node by naming it in `retired`"
            self.findings.append(
                warning("server-group", f"{server.key} is not in the group {wanted}; {remedy}")
            )
        return key

    def _machine(self, node: str, identity: str, size: Size) -> Machine:
        tenant, pool = self._tenant, self._tenant.pool_of(node)
        # Nobody holds a VIP before etcd runs, and a hosted control plane passes no Talos call on.
        has_own_address = tenant.is_hosted or (self._endpoint == "vip" and pool == CONTROL_PLANE)
        dialled = node if has_own_address else names.endpoint(tenant.name)
        machine = cloud_machine(tenant, node, identity, size, platform=PLATFORM)
        return behind_nat(machine, public_address(self._contents, dialled), self.addresses.address_of(node))


def _address_pool(tenant: OpenStackTenant, contents: Contents) -> AddressPool:
    """A port outlives its server, and a server remembers the address of a port that was deleted."""
    own: Mapping[str, Item] = contents.own(PORTS)
    given = [
        *((each.id, address_of(each)) for each in contents.every(PORTS)),
        *((key, address_of(each)) for key, each in own.items()),
        *((node, address) for node, each in contents.own(SERVERS).items() if (address := _recorded_on(each))),
    ]
    return AddressPool(tenant.name, tenant.site.network_of(tenant.name), given)


def _recorded_on(server: Item) -> IPv4Address | None:
    with suppress(ValueError):
        return IPv4Address(server.labels.get(names.ADDRESS, ""))
    return None
