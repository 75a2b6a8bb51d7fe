"""Finds a tenant's project, and its objects by their names. One without the tenant's mark is refused."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from tenantry.fleet.errors import TenantryError
from tenantry.sites.cloud.plan.marks import CA, TENANT
from tenantry.sites.cloudstack.api import rows
from tenantry.sites.cloudstack.api.client import CloudStack, Row, connect
from tenantry.sites.cloudstack.api.errors import ForeignObjectError
from tenantry.sites.cloudstack.plan import marks, ownership
from tenantry.sites.cloudstack.plan.model import CloudStackTenant, project_of
from tenantry.sites.cloudstack.plan.snapshot import Address, BalancerRule, Forwarding, Marked, Network, Vm

M = TypeVar("M", bound=Marked)
T = TypeVar("T")


class ProjectHiddenError(TenantryError):
    code = "project-missing"


def visible_projects(api: CloudStack, **filters: object) -> list[Row]:
    """Names are unique only within a domain, so those below the caller's are left out."""
    listed = api.list("listProjects", listall=True, **filters)
    return [row for row in listed if row["domainid"] == api.caller.domain_id]


def project_row(api: CloudStack, tenant: str, given: str, among: Iterable[Row] | None = None) -> Row | None:
    """Returns None only to an admin, and only for a project that Tenantry would make."""
    name = given or marks.project_name(tenant)
    listed = visible_projects(api, name=name) if among is None else among
    found = next((row for row in listed if row["name"] == name), None)
    if found is None and (given or api.caller.type == "user"):
        remedy = (
            "make the account a member of it, or correct" if given else "use a domain admin's keys, or set"
        )
        raise ProjectHiddenError(
            f"The account {api.caller.account} sees no project {name}; {remedy} the site's "
            f"`tenants.{tenant}.project`."
        )
    return found


@dataclass(frozen=True)
class TenantProject:
    # A session within the project.
    api: CloudStack
    tenant: str
    project: Marked
    # Whether it is an existing one, which Tenantry neither marks nor deletes.
    is_given: bool
    # The fingerprint of the cluster whose objects alone may be touched. Empty for any.
    ca: str = ""

    def network(self) -> Network | None:
        found = self.own("network", map(rows.network, self.api.list("listNetworks")), marks.NETWORK_NAME)
        if found and self.ca:
            self.require_same_cluster(found.record.mark.ca)
        return found

    def required_network(self) -> Network:
        return required(self.network(), f"the network of {self.tenant}")

    def vms(self) -> list[Vm]:
        """Returns those with the tenant's mark."""
        every = map(rows.vm, self.api.list("listVirtualMachines"))
        return [each for each in every if each.owner == self.tenant]

    def vm(self, name: str) -> Vm | None:
        return self.own("VM", map(rows.vm, self.api.list("listVirtualMachines", name=name)), name)

    def addresses(self) -> list[Address]:
        return [*map(rows.address, self.api.list("listPublicIpAddresses"))]

    def address(self, network: Network, listener: str) -> Address | None:
        own = (each for each in self.addresses() if each.network_id == network.id)
        return next((each for each in own if each.listener == listener), None)

    def unclaimed_addresses(self, network: Network) -> list[Address]:
        """Returns the addresses of the tenant's network that serve nothing, as one that a killed run got."""
        return [
            each
            for each in self.addresses()
            if each.network_id == network.id
            and not (each.is_source_nat or each.is_static_nat or each.tags)
            and not self.api.list("listFirewallRules", ipaddressid=each.id)
            and not self.balancer_rules(each)
        ]

    def balancer_rules(self, address: Address | None = None) -> list[BalancerRule]:
        listed = self.api.list("listLoadBalancerRules", publicipid=address and address.id)
        return [rows.balancer_rule(row) for row in listed if row.get("state") != "Revoke"]

    def talos_rule(self, node: str) -> BalancerRule | None:
        own = (each for each in self.balancer_rules() if each.owner == self.tenant)
        return next((each for each in own if each.node == node), None)

    def add_balancer_rule(self, address: Address, name: str, forwarding: Forwarding, mark: str) -> None:
        self.api.change(
            "createLoadBalancerRule",
            name=name,
            description=mark,
            publicipid=address.id,
            networkid=address.network_id,
            # The rollout finds one API server by dialling until that one answers.
            algorithm="roundrobin",
            protocol=forwarding.protocol,
            publicport=forwarding.port,
            privateport=forwarding.target_port,
            # By default it would add a rule that admits anyone.
            openfirewall=False,
        )

    def members(self, rule: BalancerRule) -> set[str]:
        return {row["id"] for row in self.api.list("listLoadBalancerRuleInstances", id=rule.id)}

    def affinity_groups(self) -> list[Marked]:
        return [*map(rows.marked, self.api.list("listAffinityGroups"))]

    def template_rows(self) -> list[Row]:
        return self.api.list("listTemplates", templatefilter="self")

    def templates(self) -> list[Marked]:
        return [*{row["id"]: rows.marked(row) for row in self.template_rows()}.values()]

    def own(self, kind: str, objects: Iterable[M], name: str) -> M | None:
        """Returns the object of this name. A list's own filter also matches a part of a name."""
        named = [each for each in objects if each.name == name]
        for each in named:
            if each.labels.get(TENANT) != self.tenant:
                problem = ownership.unmarked(kind, each, self.tenant).message
                raise ForeignObjectError(f"{problem[0].upper()}{problem[1:]}.")
            self.require_same_cluster(each.labels.get(CA, ""))
        return min(named, key=lambda each: each.id, default=None)

    def require_same_cluster(self, ca: str) -> None:
        if self.ca and ca not in ("", self.ca):
            raise ForeignObjectError(
                f"The project {self.project.name} holds a cluster with another CA, so it was left alone. Use "
                "the backend that has that cluster's state, or give this tenant another name."
            )


def open_project(api: CloudStack, tenant: str, given: str, ca: str = "") -> TenantProject | None:
    """Returns None if the project is proven not to exist. Raises if it is not the tenant's."""
    if (row := project_row(api, tenant, given)) is None:
        return None
    opened = TenantProject(api.within(row["id"]), tenant, rows.marked(row), bool(given), ca)
    if not given:
        opened.own("project", [opened.project], row["name"])
    return opened


def project_for(tenant: CloudStackTenant) -> TenantProject | None:
    return open_project(connect(tenant.site), tenant.name, project_of(tenant))


def required(found: T | None, what: str) -> T:
    """For an object that an earlier step made. Were it taken for gone, the state would lose it."""
    if found is None:
        raise TenantryError(f"CloudStack does not show {what}. If it was deleted, run `up` with --refresh.")
    return found
