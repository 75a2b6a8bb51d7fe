"""Compares a tenant's addresses and rules with its files."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import TALOS_PORT
from tenantry.sites.cloud.plan.firewall import hosted_endpoint
from tenantry.sites.cloudstack.plan import firewall, marks
from tenantry.sites.cloudstack.plan.model import CloudStackTenant
from tenantry.sites.cloudstack.plan.snapshot import Forwarding, Holdings, Rule


def find(tenant: CloudStackTenant, holdings: Holdings) -> Iterator[str]:
    addresses = holdings.addresses_of(tenant.name)
    for planned in firewall.plan_load_balancers(tenant):
        name = marks.load_balancer_name(tenant.name, planned.listener)
        if (address := addresses.get(planned.listener)) is None:
            yield f"the address of {name} was released"
            continue
        rules = holdings.balancer_rules.get(address.id, ())
        if {each.forwarding for each in rules if not each.node} != {*planned.forwardings}:
            yield f"{name} has other balancer rules than the files give"
        if tenant.is_hosted and not planned.listener:
            yield from _lost_ports(tenant, holdings, {each.node: each.forwarding for each in rules})
    for title, live, wanted in firewalls(tenant, holdings):
        yield from (
            f"{title} has the rule {each}, which the files lack" for each in live if each not in wanted
        )
        yield from (f"{title} lacks the rule {each}" for each in wanted if each not in live)


def _lost_ports(
    tenant: CloudStackTenant, holdings: Holdings, live: Mapping[str, Forwarding]
) -> Iterator[str]:
    for node, vm in holdings.vms_of(tenant.name).items():
        port = firewall.talos_port_of(tenant, vm.address) if vm.address else 0
        if port and live.get(node) != Forwarding(port, TALOS_PORT, ()):
            yield f"port {port} no longer leads to the Talos API of {node}"


def firewalls(
    tenant: CloudStackTenant, holdings: Holdings, hosted: IPv4Address | None = None
) -> Iterator[tuple[str, Sequence[Rule], Sequence[Rule]]]:
    """Yields what each of the tenant's firewalls is called, its live rules, and those of the files."""
    if (network := holdings.network_of(tenant.name)) is None:
        return
    live = holdings.firewalls.get(network.id, ())
    plan_egress = partial(firewall.plan_egress, tenant, allows_by_default=network.allows_egress_by_default)
    endpoint = hosted_endpoint(hosted, (each.network for each in {*live} - {*plan_egress()}))
    yield "the egress firewall", live, plan_egress(hosted_address=endpoint)
    addresses = holdings.addresses_of(tenant.name)
    for planned in firewall.plan_load_balancers(tenant):
        if address := addresses.get(planned.listener):
            yield (
                f"the firewall of {address.address}",
                holdings.firewalls.get(address.id, ()),
                planned.ingress,
            )
