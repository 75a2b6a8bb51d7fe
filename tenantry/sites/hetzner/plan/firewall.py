"""The rules of a tenant's firewall. Hetzner filters only the servers' public interfaces.

What no inbound rule allows is dropped. Outbound traffic is free until there is an outbound rule.
"""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network

from tenantry.sites.cloud.plan.firewall import (
    Allowance,
    Direction,
    allowing,
    egress_of,
    for_admins,
    ingress_of,
    to_control_plane,
)
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.model import FirewallPlan, HetznerTenant, LoadBalancerPlan
from tenantry.sites.hetzner.plan.snapshot import Rule

KUBESPAN_PORT = 51820
_MAX_RULES = 50
# Each network of a rule is one of these.
_MAX_EFFECTIVE_RULES = 500


def plan_firewall(
    tenant: HetznerTenant, load_balancers: Sequence[LoadBalancerPlan], *, uses_kubespan: bool
) -> FirewallPlan:
    rules = rules_of_files(tenant)
    restricts_egress = tenant.spec.firewall.egress is not None
    if uses_kubespan:
        # A static machine may be behind NAT. WireGuard answers only its peers.
        rules.append(_rule("in", "udp", KUBESPAN_PORT, [ANYWHERE], "KubeSpan"))
        if restricts_egress:
            rules.append(_rule("out", "udp", KUBESPAN_PORT, [ANYWHERE], "KubeSpan"))
    by_load_balancer = {
        each.name: tuple(
            _rule("in", "tcp", port, [], f"listener {each.listener}")
            for port in sorted({service.target_port for service in each.services})
        )
        for each in load_balancers
        if each.listener and each.private_address is None
    }
    if restricts_egress:
        by_load_balancer[labels.load_balancer_name(tenant.name)] = rules_to_endpoint(tenant, [])
    return FirewallPlan(
        name=labels.firewall_name(tenant.name), rules=tuple(rules), load_balancer_rules=by_load_balancer
    )


def rules_of_files(tenant: HetznerTenant) -> list[Rule]:
    """Returns the rules that do not depend on where the servers are."""
    urls = {"imageFactory": tenant.site.image_factory, "discovery": tenant.site.discovery}
    allowed = [*for_admins(tenant), *ingress_of(tenant), *(egress_of(tenant, urls) or ())]
    # A rule that differs from another only in its description would use up one of the few that there are.
    return list(map(_rule_for, dict.fromkeys(allowed)))


def rules_to_endpoint(tenant: HetznerTenant, endpoint: Iterable[IPv4Network]) -> tuple[Rule, ...]:
    return tuple(map(_rule_for, to_control_plane(tenant, endpoint)))


def size_problem(rules: Sequence[Rule]) -> str | None:
    """Says why a firewall cannot hold these rules. One without a network is yet to get a load balancer's."""
    if len(rules) > _MAX_RULES:
        return (
            f"the firewall would have {len(rules)} rules, and Hetzner takes {_MAX_RULES}; each port or range "
            "is one rule, so join ports into ranges, and networks into one `cidr` list"
        )
    if (count := sum(len(each.networks) or 1 for each in rules)) > _MAX_EFFECTIVE_RULES:
        return (
            f"the firewall would have {count} pairs of a network and a port or range, and Hetzner takes "
            f"{_MAX_EFFECTIVE_RULES}; join ports into ranges, and networks into larger ones"
        )
    return None


def _rule(
    direction: Direction, protocol: str, port: int, networks: Iterable[IPv4Network], reason: str
) -> Rule:
    return _rule_for(allowing(direction, protocol, port, networks, reason))


def _rule_for(allowance: Allowance) -> Rule:
    return Rule(
        direction=allowance.direction,
        protocol=allowance.protocol,
        port="-".join(map(str, dict.fromkeys(allowance.ports or ()))),
        networks=tuple(map(str, allowance.networks)),
        description=f"Tenantry: {allowance.reason}",
    )
