"""Manages a public address and its balancer rules. The API's address is the network's source NAT address.

A VM joins and leaves the rules by itself, as the rollout releases and retires it.
"""

import threading
from collections.abc import Iterable
from dataclasses import asdict
from typing import Self

from pydantic import field_serializer

from tenantry.clients.waiting import Progress
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.sites.cloud.plan.marks import LISTENER, POOL, Stage
from tenantry.sites.cloudstack import state
from tenantry.sites.cloudstack.api.project import TenantProject, required
from tenantry.sites.cloudstack.plan.marks import POOLS
from tenantry.sites.cloudstack.plan.snapshot import Address, BalancerRule, Forwarding, Network, Vm
from tenantry.sites.cloudstack.resources.on_site import OnSite

# An address is anonymous until it is tagged, so two listeners could take the same one.
_CLAIMING = threading.Lock()


def as_inputs(forwardings: Iterable[Forwarding]) -> list[dict[str, object]]:
    """Pulumi has no tuples."""
    return [{**asdict(each), "pools": list(each.pools)} for each in forwardings]


class LoadBalancer(OnSite):
    type_token = state.LOAD_BALANCER
    steady = ("domain_id", "address")

    # Empty for the API's.
    listener: str = ""
    forwardings: list[Forwarding]

    address: str = str(UNALLOCATED)

    @field_serializer("forwardings")
    def _stored_forwardings(self, forwardings: list[Forwarding]) -> list[dict[str, object]]:
        return as_inputs(forwardings)

    def _converge(self, project: TenantProject, progress: Progress) -> Self:
        api, network = project.api, project.required_network()
        address = project.address(network, self.listener) or self._claim(project, network)
        api.settle([address.id, *(each.id for each in project.balancer_rules(address))])
        live = _rules_of(project, address)
        for rule in live:
            if rule.forwarding not in self.forwardings:
                api.change("deleteLoadBalancerRule", id=rule.id)
        for each in self.forwardings:
            if each not in (rule.forwarding for rule in live):
                mark = self._mark(**{POOLS: ",".join(each.pools)})
                project.add_balancer_rule(address, f"{self.name}-{each.port}", each, mark)
        made, own_vms = {each.forwarding: each for each in project.balancer_rules(address)}, project.vms()
        for each in self.forwardings:
            rule = required(made.get(each), f"the rule for port {each.port} of {self.name}")
            commands = ("assignToLoadBalancerRule", "removeFromLoadBalancerRule")
            for command, ids in zip(commands, _wrong_members(project, rule, own_vms), strict=True):
                if ids:
                    api.change(command, id=rule.id, virtualmachineids=sorted(ids))
        return self.with_fields(address=str(address.address))

    def _read(self, project: TenantProject) -> Self | None:
        if (address := self._address(project)) is None:
            return None
        live, own_vms = _rules_of(project, address), project.vms()
        found = self.with_fields(
            address=str(address.address),
            forwardings=sorted((each.forwarding for each in live), key=lambda each: each.port),
        )
        return found._drifted(members=any(any(_wrong_members(project, each, own_vms)) for each in live))

    def _delete(self, project: TenantProject, progress: Progress) -> None:
        # The source NAT address goes only with its network.
        if self.listener and (address := self._address(project)):
            project.api.change("disassociateIpAddress", id=address.id)

    def _address(self, project: TenantProject) -> Address | None:
        network = project.network()
        return project.address(network, self.listener) if network else None

    def _claim(self, project: TenantProject, network: Network) -> Address:
        api = project.api
        with _CLAIMING:
            # One that a killed run asked for is in no network, or has no tag, until its job has ended.
            api.settle([each.id for each in project.addresses()])
            if found := project.address(network, self.listener):
                return found
            if not (self.listener and project.unclaimed_addresses(network)):
                api.change("associateIpAddress", projectid=api.project_id, networkid=network.id)
            if self.listener:
                spare = required(
                    next(iter(project.unclaimed_addresses(network)), None), "the address that it gave"
                )
                tag = {"key": LISTENER, "value": self.listener}
                api.change("createTags", resourcetype="PublicIpAddress", resourceids=[spare.id], tags=tag)
            return required(project.address(network, self.listener), f"the address of {self.name}")


def _rules_of(project: TenantProject, address: Address) -> list[BalancerRule]:
    return [each for each in project.balancer_rules(address) if not each.node]


def _wrong_members(
    project: TenantProject, rule: BalancerRule, own_vms: list[Vm]
) -> tuple[set[str], set[str]]:
    """Returns the VMs that the rule lacks, and those that it must not have. A held one may be starting."""
    in_pools = [
        each for each in own_vms if each.labels.get(POOL) in rule.forwarding.pools and not each.is_defunct
    ]
    members = project.members(rule)
    lacking = {each.id for each in in_pools if each.stage is Stage.STARTED} - members
    return lacking, members - {each.id for each in in_pools if each.stage is not Stage.RETIRED}
