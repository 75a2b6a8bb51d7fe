"""Declares what a tenant's project holds before its first server: network, addresses and load balancers."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pulumi

from tenantry.components.component import ChildComponent, Component
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponentsArgs
from tenantry.provider.resource import Resource
from tenantry.sites.cloud.components.hosted import hosted_address
from tenantry.sites.cloud.plan import marks
from tenantry.sites.hetzner import resources
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.model import HetznerPlan, LoadBalancerPlan, ServerPlan


def in_project(
    plan: HetznerPlan,
    model: type[Resource],
    name: str,
    parent: Component,
    after: Sequence[pulumi.Resource],
    /,
    **inputs: Any,
) -> OwnResource:
    """Declares one object. Objects refer to each other by name, so only `after` orders them."""
    site = {"endpoint": plan.tenant.site.endpoint, "tenant": plan.tenant.name}
    return OwnResource(model, name, parent, after, **site, **inputs)


class Project(ChildComponent):
    """Everything depends on the network, so its mark is written first and deleted last."""

    def __init__(self, plan: HetznerPlan, args: SiteComponentsArgs) -> None:
        super().__init__("tenantry:hetzner:Project", "project", args.parent)
        self._plan = plan
        self.network = self._network(args)
        # Each of these is by its name.
        self.load_balancers = {each.name: self._load_balancer(each) for each in plan.load_balancers}
        self.primary_ips = {each.primary_ip: self._primary_ip(each) for each in plan.servers}
        self.placement_groups = {
            name: self._named(resources.PlacementGroup, name) for name in plan.placement_groups
        }
        self._addresses: dict[str, pulumi.Input[str]] = {
            name: each.output("address") for name, each in self.load_balancers.items()
        }
        api = labels.load_balancer_name(plan.tenant.name)
        if plan.tenant.is_hosted:
            self._addresses[api] = hosted_address(plan.cluster, args)
        self.api_address = self._addresses[api]
        self.firewall = self._firewall()
        self.register_outputs({})

    def _network(self, args: SiteComponentsArgs) -> OwnResource:
        plan = self._plan
        fingerprints = pulumi.Output.all(ca=args.ca_fingerprint, current_ca=args.current_ca)
        return in_project(
            plan,
            resources.Network,
            labels.NETWORK_NAME,
            self,
            args.guards,
            ip_range=str(plan.cluster.subnet),
            zone=plan.zone,
            mark=fingerprints.apply(lambda each: replace(plan.mark, **each).steady_labels()),
            serial=args.serial,
            bootstrapped=plan.mark.bootstrapped,
        )

    def _load_balancer(self, planned: LoadBalancerPlan) -> OwnResource:
        return self._named(
            resources.LoadBalancer,
            planned.name,
            location=planned.location,
            load_balancer_type=planned.type,
            labels={marks.LISTENER: planned.listener} if planned.listener else {},
            selector=planned.selector,
            services=[asdict(each) for each in planned.services],
            private_address=str(planned.private_address or ""),
        )

    def _primary_ip(self, server: ServerPlan) -> OwnResource:
        private = server.machine.private_address
        return self._named(
            resources.PrimaryIp,
            server.primary_ip,
            location=server.location,
            labels={labels.NODE: server.name, **({labels.PRIVATE_ADDRESS: str(private)} if private else {})},
        )

    def _firewall(self) -> OwnResource:
        planned = self._plan.firewall

        def rules(addresses: dict[str, Any]) -> list[dict[str, object]]:
            return [
                {**asdict(each), "networks": list(each.networks)} for each in planned.rules_with(addresses)
            ]

        needed = {name: self._addresses[name] for name in planned.load_balancer_rules}
        return self._named(
            resources.Firewall, planned.name, rules=pulumi.Output.from_input(needed).apply(rules)
        )

    def _named(self, model: type[Resource], name: str, /, **inputs: Any) -> OwnResource:
        return in_project(self._plan, model, name, self, [self.network], name=name, **inputs)
