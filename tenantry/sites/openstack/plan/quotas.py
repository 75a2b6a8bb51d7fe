"""The quotas of a project that Tenantry makes, and whether one that it is given has room."""

from collections.abc import Iterator, Mapping, Sequence

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import GIB, MIB
from tenantry.sites.hosted import ENDPOINT_PORTS
from tenantry.sites.openstack.plan import collections, firewall
from tenantry.sites.openstack.plan.collections import COMPUTE, NETWORK, OCTAVIA, VOLUME
from tenantry.sites.openstack.plan.model import OpenStackPlan, Quotas
from tenantry.sites.openstack.plan.snapshot import Contents, size_of

# Each quota that counts the objects of one collection.
_COUNTED = {
    COMPUTE: {"server_groups": collections.SERVER_GROUPS},
    NETWORK: {
        "network": collections.NETWORKS,
        "subnet": collections.SUBNETS,
        "router": collections.ROUTERS,
        "port": collections.PORTS,
        "floatingip": collections.FLOATING_IPS,
        "security_group": collections.SECURITY_GROUPS,
    },
    OCTAVIA: {
        "load_balancer": collections.LOAD_BALANCERS,
        "listener": collections.LISTENERS,
        "pool": collections.POOLS,
        "health_monitor": collections.MONITORS,
        "member": collections.MEMBERS,
    },
}
# For what Neutron and Octavia add by themselves: ports for DHCP and routers, and a default security group.
_SPARE = {"port": 10, "security_group": 1, "security_group_rule": 10}
_PORTS_PER_LOAD_BALANCER = 3
# Nova's names for a limit and for its use, by quota.
_LIMITS = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "ram": ("maxTotalRAMSize", "totalRAMUsed"),
}


def quotas_of(plan: OpenStackPlan) -> Quotas:
    """Allows twice what the tenant may have, since a run deletes what it replaces last."""
    quotas, cap = _planned(plan), plan.tenant.site.quota_of(plan.tenant.name)
    compute = quotas[COMPUTE]
    compute["cores"] = max(compute["cores"], cap.cpu or 0)
    compute["ram"] = max(compute["ram"], (cap.memory or 0) // MIB)
    doubled = {service: {name: 2 * each for name, each in own.items()} for service, own in quotas.items()}
    if plan.tenant.has_csi and VOLUME in doubled:
        volumes = plan.tenant.site.volumes_of(plan.tenant.name)
        doubled[VOLUME]["volumes"] += volumes.count
        doubled[VOLUME]["gigabytes"] += volumes.size // GIB
    return doubled


def peak_of(plan: OpenStackPlan) -> Quotas:
    """Returns the most that this run can use, which for a tenant that shrinks is more than its quotas."""
    live = _used(plan.contents)
    return {
        service: {name: each + live[service][name] for name, each in own.items()}
        for service, own in _planned(plan).items()
    }


def check_room(plan: OpenStackPlan, limits: Mapping[str, int]) -> Iterator[Finding]:
    """Checks Nova's limits on a project whose quotas are not Tenantry's."""
    live = {node: size_of(each) for node, each in plan.contents.own(collections.SERVERS).items()}
    before = _of_servers([*live.values()])
    after = _of_servers([*(live | {each.name: each.machine.size for each in plan.servers}).values()])
    for name, (most, used) in _LIMITS.items():
        added = after[name] - before[name]
        if added > 0 and 0 <= limits.get(most, -1) < limits.get(used, 0) + added:
            yield failed(
                "project-limit",
                f"the project would go from {limits[used]} to {limits[used] + added} of `{name}`, but its "
                f"quota is {limits[most]}; ask for less, or have the cloud's administrator raise it",
            )


def _planned(plan: OpenStackPlan) -> Quotas:
    wanted = [collection for collection, _ in plan.objects()]
    quotas = {
        service: {name: wanted.count(collection) for name, collection in own.items()}
        for service, own in _COUNTED.items()
    }
    quotas[COMPUTE] |= _of_servers(plan.counted_sizes)
    # More may lead out to the endpoint, and one in from the router.
    late = len(ENDPOINT_PORTS) if plan.tenant.is_hosted else 2
    quotas[NETWORK]["security_group_rule"] = len(firewall.rules_of(plan.tenant, plan.record.endpoint)) + late
    quotas[NETWORK]["port"] += _PORTS_PER_LOAD_BALANCER * len(plan.load_balancers)
    for name, spare in _SPARE.items():
        quotas[NETWORK][name] += spare
    disks = [each.boot_volume for each in plan.servers if each.boot_volume]
    quotas[VOLUME] = {"volumes": len(disks), "gigabytes": sum(disks)}
    services = [COMPUTE, NETWORK, VOLUME, *([OCTAVIA] if plan.load_balancers else [])]
    return {service: quotas[service] for service in services if service in plan.access.endpoints}


def _used(contents: Contents) -> Quotas:
    used = {
        service: {name: len(contents.every(collection)) for name, collection in own.items()}
        for service, own in _COUNTED.items()
    }
    used[COMPUTE] |= _of_servers([*map(size_of, contents.every(collections.SERVERS))])
    groups, volumes = contents.every(collections.SECURITY_GROUPS), contents.every(collections.VOLUMES)
    used[NETWORK]["security_group_rule"] = sum(len(each.row["security_group_rules"]) for each in groups)
    used[VOLUME] = {"volumes": len(volumes), "gigabytes": sum(each.row["size"] for each in volumes)}
    return used


def _of_servers(sizes: Sequence[Size]) -> dict[str, int]:
    return {
        "instances": len(sizes),
        "server_group_members": len(sizes),
        "cores": sum(each.cpu for each in sizes),
        "ram": sum(each.memory for each in sizes) // MIB,
    }
