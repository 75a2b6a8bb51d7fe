"""The rules of a tenant's virtual router: what each public address forwards and admits, and what may go out.

CloudStack refuses two rules of one protocol that share a network and a port. So each rule here has one
network, and overlapping ports are joined.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT, UNALLOCATED
from tenantry.fleet.plan.external_services import server_at
from tenantry.fleet.schema.firewall import Ports
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.sites.cloud.plan.firewall import (
    ALL_PORTS,
    Allowance,
    allowing,
    egress_of,
    ingress_of,
    to_control_plane,
)
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.cloudstack.plan.model import CloudStackTenant, LoadBalancerPlan
from tenantry.sites.cloudstack.plan.snapshot import Forwarding, Rule

EVERYTHING = Rule("all", str(ANYWHERE))


def plan_load_balancers(tenant: CloudStackTenant) -> tuple[LoadBalancerPlan, ...]:
    """Returns the API's first."""
    # A node that dials its own public address passes the firewall with its private one.
    inside = [tenant.site.network_of(tenant.name)]
    planned = [_of_apis(tenant, inside)]
    is_open = tenant.spec.firewall.ingress is None
    for key, listener in sorted(tenant.spec.listeners.items()):
        ports = sorted(listener.ports, key=lambda each: each.port)
        forwardings = tuple(
            Forwarding(
                each.port,
                each.node_port,
                tuple(sorted({*each.pools})),
                "tcp-proxy" if each.proxy_protocol else "tcp",
            )
            for each in ports
        )
        admitted = (
            _admitting(each.port, [ANYWHERE] if is_open else [*inside, *sources_for(tenant, each.port)])
            for each in ports
        )
        planned.append(LoadBalancerPlan(key, forwardings, rules_for(admitted)))
    return tuple(planned)


def talos_port_of(tenant: CloudStackTenant, private_address: IPv4Address) -> int:
    """Returns the port of a hosted tenant's public address that leads to the worker with this address."""
    return TALOS_PORT + int(private_address) - int(tenant.site.network_of(tenant.name).network_address)


def talos_ports(tenant: CloudStackTenant) -> Ports:
    """Returns all that `talos_port_of` can give. Addresses are given from the lowest, so they suffice."""
    last = talos_port_of(tenant, tenant.site.network_of(tenant.name).broadcast_address)
    return Ports(TALOS_PORT, min(last, ALL_PORTS.last))


def _of_apis(tenant: CloudStackTenant, inside: list[IPv4Network]) -> LoadBalancerPlan:
    admins = tenant.site.admin_networks
    if tenant.is_hosted:
        # Each worker's VM brings its own balancer rule, which must last for as long as it does.
        return LoadBalancerPlan("", (), rules_for([_admitting(talos_ports(tenant), admins)]))
    to_api = [
        _admitting(TALOS_PORT, admins),
        _admitting(API_PORT, [*admins, *inside, *sources_for(tenant, API_PORT)]),
    ]
    forwardings = tuple(Forwarding(port, port, (CONTROL_PLANE,)) for port in (API_PORT, TALOS_PORT))
    return LoadBalancerPlan("", forwardings, rules_for(to_api))


def sources_for(tenant: CloudStackTenant, port: int) -> Iterator[IPv4Network]:
    """Yields the networks to which the tenant's `firewall.ingress` opens a TCP port."""
    for each in ingress_of(tenant):
        if each.protocol == "tcp" and each.ports and each.ports.first <= port <= each.ports.last:
            yield from each.networks


def plan_egress(
    tenant: CloudStackTenant, *, allows_by_default: bool, hosted_address: IPv4Address = UNALLOCATED
) -> tuple[Rule, ...]:
    """Under a policy that allows by default, rules block. The plan refuses `firewall.egress` there."""
    if allows_by_default:
        return ()
    if (allowed := egress_of(tenant, {"imageFactory": tenant.site.image_factory})) is None:
        return (EVERYTHING,)
    if tenant.has_csi:
        # The node plugin is a pod, and so does not use the nodes' proxy.
        api = server_at("endpoint", tenant.site.endpoint)
        network = IPv4Network(api.address) if api.address else ANYWHERE
        allowed.append(allowing("out", "tcp", api.port, [network], "CSI node plugin"))
    if tenant.is_hosted:
        # The tenant's own public address needs no rule, since that ends at its router.
        allowed += to_control_plane(tenant, [IPv4Network(hosted_address)])
    return rules_for(allowed)


def rules_for(allowances: Iterable[Allowance]) -> tuple[Rule, ...]:
    every = {
        Rule(each.protocol, str(network), *(each.ports or (0, 0)))
        for each in allowances
        for network in ([ANYWHERE] if ANYWHERE in each.networks else each.networks)
    }
    joined: list[Rule] = []
    for rule in sorted(every):
        if joined and conflict(joined[-1], rule):
            joined[-1] = replace(joined[-1], last=max(joined[-1].last, rule.last))
        else:
            joined.append(rule)
    return tuple(joined)


def conflict(one: Rule, other: Rule) -> bool:
    """Says whether CloudStack would refuse one rule while it has the other."""
    if (one.protocol, one.network) != (other.protocol, other.network):
        return False
    return not (one.first and other.first) or (one.first <= other.last and other.first <= one.last)


def _admitting(port: Ports | int, networks: Iterable[IPv4Network]) -> Allowance:
    return allowing("in", "tcp", port, networks, "a balancer rule")
