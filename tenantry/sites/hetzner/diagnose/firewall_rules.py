"""Compares a live firewall with the files, without the catalog that a whole plan would take."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network

from tenantry.fleet.plan.cluster import API_PORT
from tenantry.sites.cloud.plan.firewall import hosted_endpoint
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.firewall import KUBESPAN_PORT, rules_of_files, rules_to_endpoint
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Firewall, LoadBalancer, Rule


def own_firewall(tenant: str, firewalls: Sequence[Firewall]) -> Firewall | None:
    wanted = labels.firewall_name(tenant), tenant
    return next((each for each in firewalls if (each.name, each.owner) == wanted), None)


def missing(tenant: HetznerTenant, firewall: Firewall) -> list[str]:
    return sorted({*map(_text_of, _required(tenant, firewall))} - {*map(_text_of, firewall.rules)})


def added(
    tenant: HetznerTenant,
    firewall: Firewall,
    load_balancers: Sequence[LoadBalancer],
    hosted: IPv4Address | None = None,
) -> list[str]:
    """Lists the rules that no plan of these files would have."""
    # A plan has these only if a node or a load balancer is outside the private network.
    possible = [
        Rule(direction=direction, protocol="udp", port=str(KUBESPAN_PORT), networks=("0.0.0.0/0",))
        for direction in ("in", "out")
    ]
    for each in load_balancers:
        if each.owner == tenant.name:
            ports = [("out", API_PORT), *(("in", service.target_port) for service in each.services)]
            possible += [
                Rule(direction=direction, protocol="tcp", port=str(port), networks=(f"{each.address}/32",))
                for direction, port in ports
            ]
    return sorted(
        {*map(_text_of, firewall.rules)} - {*map(_text_of, [*_required(tenant, firewall, hosted), *possible])}
    )


def _required(tenant: HetznerTenant, firewall: Firewall, hosted: IPv4Address | None = None) -> list[Rule]:
    rules = rules_of_files(tenant)
    if not tenant.is_hosted:
        return rules
    known = {*map(_text_of, rules)}
    others = (each for each in firewall.rules if each.direction == "out" and _text_of(each) not in known)
    address = hosted_endpoint(hosted, (network for each in others for network in each.networks))
    return [*rules, *rules_to_endpoint(tenant, [IPv4Network(address)])]


def _text_of(rule: Rule) -> str:
    """Returns all that matters of a rule, such as `tcp 22 from 0.0.0.0/0`."""
    peers = f"{'from' if rule.direction == 'in' else 'to'} {', '.join(sorted(rule.networks))}"
    return f"`{' '.join(filter(None, [rule.protocol, rule.port, peers]))}`"
