"""The part of a cluster's plan that is the same on every cloud."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan, LeavingMachine, Machine, Size
from tenantry.sites.cloud.plan.marks import Mark
from tenantry.sites.cloud.plan.model import CloudTenant


def cloud_machine(tenant: CloudTenant, node: str, identity: str, size: Size, *, platform: str) -> Machine:
    """Returns a server that boots from its user data, and has no address yet."""
    return Machine(
        name=node,
        pool=tenant.pool_of(node),
        address=UNALLOCATED,
        platform=platform,
        identity=identity,
        under_ccm=tenant.has_ccm,
        handle=node,
        size=size,
        boots_configured=True,
    )


def behind_nat(machine: Machine, address: IPv4Address | None, private_address: IPv4Address | None) -> Machine:
    """Gives the machine one link, in the tenant's network, and the public address that leads to it."""
    return replace(
        machine,
        address=address or UNALLOCATED,
        private_address=private_address,
        private_link="eth0",
        is_behind_nat=True,
    )


def plan_cluster(
    tenant: CloudTenant,
    mark: Mark,
    *,
    recorded: Mark | None,
    api_address: IPv4Address | None,
    machines: Iterable[Machine],
    leaving: Iterable[LeavingMachine],
    site_address: str,
    connection: Mapping[str, str],
) -> ClusterPlan:
    """A kind adds its own fields with `replace`.

    `recorded` is the mark that the site has now. `api_address` is None until the site has given one.
    """
    return ClusterPlan(
        tenant=tenant,
        api_address=UNALLOCATED if tenant.is_hosted else api_address or UNALLOCATED,
        subnet=tenant.site.network_of(tenant.name),
        machines=tuple(machines),
        leaving=tuple(leaving),
        image_factory=tenant.site.image_factory,
        site_address=site_address,
        connection=connection,
        contract=mark.contract,
        recorded_ca=mark.ca or None,
        recorded_current_ca=mark.current_ca,
        recorded_as_hosted=recorded.is_hosted if recorded else None,
        recorded_serial=mark.serial,
        never_bootstrapped=not mark.bootstrapped,
        load_balancers=(),
        site_gives_addresses=True,
    )
