"""Plans the Octavia load balancer of the tenant's APIs, and one for each of its listeners."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT, Machine
from tenantry.fleet.schema.listeners import ListenerPort
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.openstack.plan import firewall, names
from tenantry.sites.openstack.plan.model import Forwarding, LoadBalancerPlan, OpenStackTenant


def plan_load_balancers(tenant: OpenStackTenant, machines: Sequence[Machine]) -> list[LoadBalancerPlan]:
    """Returns the API's first, unless the control plane is hosted."""

    def forwarding(balancer: str, port: ListenerPort, sources: Iterable[IPv4Network]) -> Forwarding:
        listener = f"{balancer}-{port.protocol}-{port.port}"
        # A pool's protocol is fixed, so the listener moves to another pool.
        pool = f"{listener}-proxy" if port.proxy_protocol else listener
        wanted = [] if tenant.site.keeps_client_addresses else allowed_cidrs(sources)
        return Forwarding(
            listener=listener,
            pool=pool,
            protocol=port.protocol.upper(),
            port=port.port,
            target_port=port.node_port,
            proxy_protocol=port.proxy_protocol,
            sources=tuple(wanted),
            admits_router=bool(wanted) and (balancer, port.port) == (names.endpoint(tenant.name), API_PORT),
            members={
                f"{pool}-{each.name}-{port.node_port}": str(each.inner_address)
                for each in machines
                if each.pool in port.pools
            },
        )

    return [
        LoadBalancerPlan(
            key=(key := names.endpoint(tenant.name, listener)),
            listener=listener,
            forwardings=tuple(forwarding(key, port, sources) for port, sources in ports),
        )
        for listener, ports in ports_of(tenant).items()
    ]


def ports_of(
    tenant: OpenStackTenant, router: Iterable[str] = ()
) -> dict[str | None, list[tuple[ListenerPort, list[IPv4Network]]]]:
    """Returns each load balancer's ports and who may connect to them, by its listener. The API's has None."""

    def of_control_plane(port: int) -> ListenerPort:
        return ListenerPort(port=port, pools=[CONTROL_PLANE])

    apis = [
        (of_control_plane(API_PORT), firewall.api_sources(tenant, router)),
        (of_control_plane(TALOS_PORT), tenant.site.admin_networks),
    ]
    return {
        **({} if tenant.is_hosted else {None: apis}),
        **{
            key: [(port, firewall.sources_of(tenant, port)) for port in listener.ports]
            for key, listener in sorted(tenant.spec.listeners.items())
        },
    }


def allowed_cidrs(sources: Iterable[IPv4Network]) -> list[str]:
    networks = {*sources}
    return [] if ANYWHERE in networks else sorted(map(str, networks))
