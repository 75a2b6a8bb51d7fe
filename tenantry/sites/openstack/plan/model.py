"""What an OpenStack tenant consists of, once it is planned."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import Machine, Size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.cloud.plan.firewall import Allowance
from tenantry.sites.cloud.plan.workloads import roles_of
from tenantry.sites.openstack.plan import collections, names
from tenantry.sites.openstack.plan.collections import Collection
from tenantry.sites.openstack.plan.record import Record
from tenantry.sites.openstack.plan.snapshot import Access, Contents
from tenantry.sites.openstack.settings import OpenStackSettings
from tenantry.sites.plans import SitePlan, describe_size

OpenStackTenant = Tenant[OpenStackSettings]
# By type of service, and then as that service names them.
Quotas = dict[str, dict[str, int]]


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a tenant's project is. The state holds this, so it has no secret."""

    auth_url: str
    region: str
    tenant: str
    # A project that Tenantry makes has the first two, and one that it is given has the last.
    domain: str = ""
    project_name: str = ""
    project_id: str = ""


@dataclass(frozen=True, kw_only=True)
class ServerPlan:
    """A node's server and port. The machine has its name, identity, flavor and private address."""

    machine: Machine
    is_new: bool
    # The availability zone. Empty if Nova chooses.
    location: str
    # The keys of its image and server group. A live server may have lost either.
    image: str
    group: str
    flavor_id: str = ""
    # In GiB, if its flavor has no disk.
    boot_volume: int = 0

    @property
    def name(self) -> str:
        return self.machine.name


@dataclass(frozen=True, kw_only=True)
class Forwarding:
    """One port of a load balancer: in Octavia a listener, a pool, its monitor, and a member for each node."""

    listener: str
    pool: str
    protocol: str
    port: int
    target_port: int
    proxy_protocol: bool
    # Who may connect. Empty for anyone, or where only the security group can tell.
    sources: tuple[str, ...]
    # Whether the router must be added to them, once the cloud has chosen its addresses.
    admits_router: bool
    # The address of each member, by its key.
    members: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class LoadBalancerPlan:
    key: str
    # The key of its listener in the tenant's file. None for the API's.
    listener: str | None
    forwardings: tuple[Forwarding, ...]


@dataclass(frozen=True, kw_only=True)
class OpenStackPlan(SitePlan):
    tenant: OpenStackTenant
    place: Place
    access: Access
    # What the project held when it was observed.
    contents: Contents
    # Its fingerprints and serial are the recorded ones, until the run's resources supply theirs.
    record: Record
    # Its id and its name.
    external_network: tuple[str, str]
    servers: tuple[ServerPlan, ...]
    # Where each is downloaded from, by its key. Empty for one that only live servers use.
    images: Mapping[str, str]
    # The policy of each, by its key.
    server_groups: Mapping[str, str]
    # The API's comes first, unless the control plane is hosted. There are none without Octavia.
    load_balancers: tuple[LoadBalancerPlan, ...]
    # All but those for the addresses of the API and of the router.
    allowances: tuple[Allowance, ...]

    @property
    def counted_sizes(self) -> list[Size]:
        return [*(each.machine.size for each in self.servers), *self.headroom]

    @property
    def credentials(self) -> dict[str, str]:
        """The key of each application credential that Tenantry makes, by its role."""
        roles = [names.PROVISIONER, *roles_of(self.tenant)] if self.record.makes_credentials else []
        return {role: names.credential(self.tenant.name, role, self.record.generation) for role in roles}

    @property
    def floating_ips(self) -> list[str]:
        balanced = [each.key for each in self.load_balancers]
        if self.tenant.is_hosted:
            return [*balanced, *(each.name for each in self.servers)]
        if balanced:
            return balanced
        members = (each.name for each in self.servers if each.machine.is_control_plane)
        return [names.endpoint(self.tenant.name), *members]

    def public_address(self, key: str) -> IPv4Address | None:
        """Returns the address that a floating IP had when the project was observed."""
        return public_address(self.contents, key)

    def objects(self) -> Iterator[tuple[Collection, str]]:
        """Yields the key of each object that the project should hold."""
        name, nodes = self.tenant.name, [each.name for each in self.servers]
        forwardings = [each for balancer in self.load_balancers for each in balancer.forwardings]
        keys = {
            collections.CREDENTIALS: [*self.credentials.values()],
            collections.SECURITY_GROUPS: [names.RECORD, names.security_group(name)],
            collections.NETWORKS: [name],
            collections.SUBNETS: [name],
            collections.ROUTERS: [name],
            collections.PORTS: [*nodes, *([names.vip_port(name)] if self.cluster.private_vip else [])],
            collections.FLOATING_IPS: self.floating_ips,
            collections.LOAD_BALANCERS: [each.key for each in self.load_balancers],
            collections.LISTENERS: [each.listener for each in forwardings],
            collections.POOLS: [each.pool for each in forwardings],
            collections.MONITORS: [each.pool for each in forwardings],
            collections.MEMBERS: [key for each in forwardings for key in each.members],
            collections.SERVER_GROUPS: [*self.server_groups],
            collections.IMAGES: [*self.images],
            collections.SERVERS: nodes,
        }
        yield from ((collection, key) for collection in keys for key in keys[collection])

    @property
    def site_settings(self) -> object:
        # What the run itself changes is left out, or the next run would raise the serial again.
        mark = replace(self.record.mark, ca="", current_ca="", serial=0, bootstrapped=False)
        balancers = [asdict(each) for balancer in self.load_balancers for each in balancer.forwardings]
        return [str(replace(self.record, mark=mark)), [*map(repr, self.allowances)], balancers]

    def total(self, size: str) -> int:
        return sum(getattr(each, size) for each in self.counted_sizes)

    def describe_machine(self, node: str) -> str:
        size = next(each.machine.size for each in self.servers if each.name == node)
        return f"{size.model}, with {describe_size(size)}"


def public_address(contents: Contents, key: str) -> IPv4Address | None:
    found = contents.own(collections.FLOATING_IPS).get(key)
    return IPv4Address(found.row["floating_ip_address"]) if found else None


def place_of(tenant: OpenStackTenant, access: Access) -> Place:
    place = Place(auth_url=access.auth_url, region=access.region, tenant=tenant.name)
    if name := tenant.site.project_name_of(tenant.name):
        return replace(place, domain=tenant.site.domain, project_name=name)
    return replace(place, project_id=access.project_id)
