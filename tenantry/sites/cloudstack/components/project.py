"""Declares what a tenant has before its first VM: its project, keys, network, addresses and templates."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pulumi

from tenantry.clients.talos import image_factory
from tenantry.components.addresses import AddressedPlan
from tenantry.components.checks import DependsOn, checked, progress_of
from tenantry.components.component import ChildComponent, Component
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponentsArgs
from tenantry.fleet.plan.schematic import Schematic
from tenantry.provider.resource import Resource
from tenantry.sites.cloudstack import resources
from tenantry.sites.cloudstack.plan import marks
from tenantry.sites.cloudstack.plan.firewall import plan_egress
from tenantry.sites.cloudstack.plan.model import PLATFORM, CloudStackPlan, LoadBalancerPlan, project_of
from tenantry.sites.cloudstack.plan.roles import key_roles
from tenantry.sites.cloudstack.plan.snapshot import Rule
from tenantry.sites.cloudstack.resources.load_balancer import as_inputs
from tenantry.sites.cloudstack.resources.network import stored_form

Rules = list[dict[str, Any]]


class Project(ChildComponent):
    """Everything depends on the network, so the tenant's record is written first and deleted last."""

    def __init__(self, plan: CloudStackPlan, args: SiteComponentsArgs) -> None:
        super().__init__("tenantry:cloudstack:TenantScope", "scope", args.parent)
        self._plan, self._args = plan, args
        tenant = plan.tenant
        is_made = not project_of(tenant)
        self.network = self._network([self._project()] if is_made else args.guards)
        # By role.
        self.keys = {role: self._key(role) for role in key_roles(tenant)} if is_made else {}
        # By listener. A network's first address is its source NAT address, and so the API's comes first.
        api = self._load_balancer(plan.load_balancers[0], self.network)
        self.load_balancers = {"": api} | {
            each.listener: self._load_balancer(each, api) for each in plan.load_balancers[1:]
        }
        self.firewalls = [
            self._firewall(marks.EGRESS_NAME, None, self._egress(), self.network),
            *(
                self._firewall(
                    self._name_of(each),
                    each.listener,
                    _as_inputs(each.ingress),
                    self.load_balancers[each.listener],
                )
                for each in plan.load_balancers
            ),
        ]
        # By name.
        self.affinity_groups = {
            name: self.declare(resources.AffinityGroup, name, self, [self.network])
            for name in plan.affinity_groups
        }
        self.templates = {name: self._template(name, each) for name, each in plan.templates.items()}
        self.register_outputs({})

    def declare(
        self, model: type[Resource], title: str, parent: Component, after: DependsOn, /, **inputs: Any
    ) -> OwnResource:
        """Declares one object. Objects refer to each other by name, so only `after` orders them."""
        tenant = self._plan.tenant
        shared = {
            "endpoint": tenant.site.endpoint,
            "tenant": tenant.name,
            "given_project": project_of(tenant),
            "ca": self._args.ca_fingerprint,
            "name": title,
        }
        return OwnResource(model, title, parent, after, **shared | inputs)

    def _project(self) -> OwnResource:
        plan = self._plan
        name = marks.project_name(plan.tenant.name)
        return self.declare(
            resources.Project, name, self, self._args.guards, limits=dict(plan.limits), peak=dict(plan.peak)
        )

    def _network(self, after: Sequence[pulumi.Resource]) -> OwnResource:
        plan, args = self._plan, self._args

        def record(fingerprints: dict[str, Any]) -> str:
            return stored_form(replace(plan.record, mark=replace(plan.record.mark, **fingerprints)))

        return self.declare(
            resources.Network,
            marks.NETWORK_NAME,
            self,
            after,
            cidr=str(plan.cluster.subnet),
            zone=plan.tenant.site.zone,
            offering=plan.tenant.site.network_offering,
            record=pulumi.Output.all(ca=args.ca_fingerprint, current_ca=args.current_ca).apply(record),
            serial=args.serial,
            bootstrapped=plan.record.mark.bootstrapped,
        )

    def _key(self, role: str) -> OwnResource:
        tenant, generation = self._plan.tenant.name, self._plan.record.generation
        account = self.declare(
            resources.Account, role, self, [self.network], name=marks.account_name(tenant, role), role=role
        )
        # Pulumi deletes the old one only at the end of the run, when the controllers have the new one.
        return self.declare(
            resources.Key,
            role,
            self,
            [account],
            name=marks.key_user_name(tenant, role, generation),
            role=role,
        )

    def _load_balancer(self, planned: LoadBalancerPlan, after: OwnResource) -> OwnResource:
        forwardings = as_inputs(planned.forwardings)
        name = self._name_of(planned)
        return self.declare(
            resources.LoadBalancer, name, self, [after], listener=planned.listener, forwardings=forwardings
        )

    def _egress(self) -> pulumi.Input[Rules]:
        tenant = self._plan.tenant
        if not tenant.is_hosted or tenant.spec.firewall.egress is None:
            return _as_inputs(self._plan.egress)
        return AddressedPlan(self._plan.cluster, None, self._args.hosted_address).apply(
            lambda each: _as_inputs(
                plan_egress(tenant, allows_by_default=False, hosted_address=each.api_address)
            )
        )

    def _firewall(
        self, name: str, listener: str | None, rules: pulumi.Input[Rules], after: OwnResource
    ) -> OwnResource:
        return self.declare(resources.Firewall, name, self, [after], listener=listener, rules=rules)

    def _template(self, name: str, schematic: Schematic) -> OwnResource:
        tenant, factory = self._plan.tenant, self._plan.cluster.image_factory
        after: DependsOn = [self.network]
        if name in self._plan.missing and schematic.is_empty:
            after = checked([self.network], image_factory.register_empty, factory, progress_of(self))
        elif name in self._plan.missing:
            after = checked([self.network], lambda: image_factory.register(factory, schematic))
        url = schematic.disk_image(factory, PLATFORM, tenant.settings.talos)
        return self.declare(resources.Template, name, self, after, zone=tenant.site.zone, url=url)

    def _name_of(self, planned: LoadBalancerPlan) -> str:
        return marks.load_balancer_name(self._plan.tenant.name, planned.listener)


def _as_inputs(rules: Sequence[Rule]) -> Rules:
    return [*map(asdict, rules)]
