"""Plans the load balancer of the tenant's API, and one for each of its listeners."""

from collections.abc import Iterator, Sequence

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.addresses import PrivateAddresses
from tenantry.sites.hetzner.plan.model import HetznerTenant, LoadBalancerPlan
from tenantry.sites.hetzner.plan.snapshot import Service, Snapshot


def plan_load_balancers(
    tenant: HetznerTenant, snapshot: Snapshot, zone: str, addresses: PrivateAddresses
) -> list[LoadBalancerPlan]:
    """Returns the API's first, unless the control plane is hosted."""
    owned = {each.name: each for each in snapshot.load_balancers if each.owner == tenant.name}

    def plan(listener: str | None, pools: Sequence[str], services: Sequence[Service]) -> LoadBalancerPlan:
        name = labels.load_balancer_name(tenant.name, listener)
        live = owned.get(name)
        # It reaches its whole zone, so it stays where it is when its pools move, and keeps its address.
        location = live.location if live else tenant.site.location_of(tenant.pools[pools[0]])
        is_at_home = snapshot.catalog.zones.get(location) == zone
        return LoadBalancerPlan(
            name=name,
            listener=listener,
            type=tenant.site.load_balancer_type,
            location=location,
            services=tuple(sorted(services, key=lambda each: each.port)),
            pools=tuple(sorted(set(pools))),
            selector=labels.pools_selector(tenant.name, pools),
            private_address=addresses.of("load balancer", name) if is_at_home else None,
            address=live.address if live else None,
        )

    api = Service(port=API_PORT, target_port=API_PORT)
    planned = [] if tenant.is_hosted else [plan(None, [CONTROL_PLANE], [api])]
    for key, listener in sorted(tenant.spec.listeners.items()):
        services = [
            Service(port=each.port, target_port=each.node_port, proxy_protocol=each.proxy_protocol)
            for each in listener.ports
        ]
        planned.append(plan(key, listener.ports[0].pools, services))
    return planned


def check(tenant: HetznerTenant, planned: LoadBalancerPlan, snapshot: Snapshot) -> Iterator[Finding]:
    """Says why Hetzner could not give the load balancer."""
    catalog, title = snapshot.catalog, f"listener {planned.listener}" if planned.listener else "the API"
    zones = {name: catalog.zones[tenant.site.location_of(tenant.pools[name])] for name in planned.pools}
    if len(set(zones.values())) > 1:
        places = ", ".join(f"{name} in {zone}" for name, zone in zones.items())
        yield failed(
            "listener-unsupported",
            f"{title} has {places}, but a Hetzner load balancer reaches one network zone; make a listener "
            "for each zone",
        )
    elif catalog.zones.get(planned.location) not in zones.values():
        yield failed(
            "cannot-change",
            f"the load balancer of {title} is in {planned.location}, and cannot follow its pools to another "
            "network zone; give the listener another key, and it gets a new one with another address",
        )
    offered = catalog.load_balancer_types.get(planned.type)
    if offered is None:
        yield failed(
            "load-balancer-type",
            f"Hetzner has no load balancer type {planned.type}; set the site's `loadBalancerType` to one of "
            f"{', '.join(sorted(catalog.load_balancer_types))}",
        )
        return
    targets = sum(tenant.pools[name].most for name in planned.pools)
    for what, needed, most in (
        ("ports", len(planned.services), offered.max_services),
        ("nodes", targets, offered.max_targets),
    ):
        if needed > most:
            yield failed(
                "load-balancer-type",
                f"{title} has {needed} {what}, and {planned.type} takes {most}; split it, or ask the "
                "operator for a larger `loadBalancerType`",
            )
