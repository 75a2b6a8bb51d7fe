"""Turns machines that run Talos into a Kubernetes cluster, and gives out the ways into it."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pulumi
import pulumi_kubernetes

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.components import ca_rotation, restore
from tenantry.components.addresses import AddressedPlan
from tenantry.components.checks import DependsOn, joined
from tenantry.components.component import ChildComponent, Component
from tenantry.components.hosted.control_plane import HostedControlPlane
from tenantry.components.kubernetes_provider import kubernetes_provider
from tenantry.components.own_resource import OwnResource
from tenantry.components.run_options import RunOptions
from tenantry.components.secret_values import SecretValues
from tenantry.fleet.plan import installations
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan, Machine
from tenantry.provider import talos
from tenantry.provider.rollout.lingering import LingeringCheck
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.sites.controllers import controllers_of


class TalosCluster(ChildComponent):
    def __init__(
        self,
        addressed: AddressedPlan,
        secrets: OwnResource,
        after: Sequence[pulumi.Resource],
        machines: DependsOn,
        timeout: int,
        run: RunOptions,
        parent: Component,
        secret_values: SecretValues,
        hosted: HostedControlPlane | None = None,
    ) -> None:
        super().__init__("tenantry:index:TalosCluster", "talos", parent)
        self._plan = plan = addressed.observed
        self.addressed = addressed
        self.endpoint = addressed.apply(lambda each: each.endpoint)
        self.secret_values = secret_values
        roster = OwnResource(
            talos.Roster,
            "nodes",
            self,
            after,
            nodes=addressed.apply(lambda each: secret_values.node_specs(_wanted(each))),
            leaving={name: spec.model_dump() for name, spec in _leaving(plan).items()} or None,
            lingering=self._lingering(secrets),
        )
        self.secrets_bundle = (
            hosted.secrets_bundle
            if hosted
            else ca_rotation.secrets_in_force(plan, run, secrets, roster, machines, timeout, self)
        )
        self._common = {"secrets": self.secrets_bundle, "cluster": plan.tenant.name}

        def declare_rollout(after: DependsOn, **inputs: Any) -> OwnResource:
            return OwnResource(
                talos.Rollout,
                "nodes",
                self,
                after,
                **self._common,
                endpoint=self.endpoint,
                contract=plan.contract,
                nodes=roster.output("entries"),
                secret_values=self.secret_values.for_nodes(_wanted(plan)),
                is_from_a_backup=secrets.output("is_from_a_backup"),
                defers_reboots=run.defers_reboots or None,
                power=dict(plan.connection),
                timeout=timeout,
                releases=[list(each) for each in _releases(plan)],
                **inputs,
            )

        # What the gate waits for beside the rollout.
        self.servers: list[pulumi.CustomResource] = []
        if hosted:
            self.rollout, servers = hosted.declare_around(
                addressed, lambda after: declare_rollout(joined(machines, after), **hosted.rollout_inputs)
            )
            self.servers.append(servers)
        else:
            restoring = restore.rollout_inputs(plan, run, secrets, roster, machines, timeout, self)
            self.rollout = declare_rollout(machines, **restoring)
        if static := [str(machine.address) for machine in plan.machines if machine.static]:
            OwnResource(
                talos.StaticMachines,
                "static",
                self,
                after,
                secrets=secrets.output("bundle"),
                addresses=static,
            )
        self.kubeconfig = self.kubeconfig_for("admin", self, groups=("system:masters",))
        self.talosconfig = OwnResource(
            talos.Talosconfig,
            "admin",
            self,
            **self._common,
            endpoints=addressed.apply(_talos_endpoints),
            node=_default_node(plan),
        ).output("content")
        self.register_outputs({})

    def kubeconfig_for(
        self, user: str, parent: Component, groups: tuple[str, ...] = ()
    ) -> pulumi.Output[str]:
        """Declares a client certificate for the user, and returns a kubeconfig that holds it."""
        return OwnResource(
            talos.Kubeconfig,
            user.replace(":", "-"),
            parent,
            **self._common,
            endpoint=self.endpoint,
            user=user,
            groups=list(groups),
        ).output("content")

    def inside(self, parent: Component) -> pulumi.ResourceOptions:
        """Returns the options for an object in the cluster. A destroy drops it without asking the cluster."""
        return pulumi.ResourceOptions(parent=parent, provider=self._kubernetes, deleted_with=self.rollout)

    @cached_property
    def bootstrapped_kubeconfig(self) -> pulumi.Output[str]:
        """The admin's kubeconfig, unknown until the cluster exists, so that no preview tries to reach it."""
        return pulumi.Output.all(self.kubeconfig, self.rollout.output("bootstrapped"))[0]

    def _lingering(self, secrets: OwnResource) -> pulumi.Output[list[str]] | None:
        """Names the leaving machines that are in the cluster. One that was removed may have come back."""
        plan = self._plan
        if plan.never_bootstrapped or not plan.leaving or plan.api_address == UNALLOCATED:
            return None

        async def ask(bundle: str) -> list[str]:
            return await asyncio.to_thread(lingering_check(plan).seen, ClusterSecrets(bundle))

        return pulumi.Output.unsecret(secrets.output("bundle").apply(ask))

    @cached_property
    def _kubernetes(self) -> pulumi_kubernetes.Provider:
        return kubernetes_provider("tenant", self.bootstrapped_kubeconfig, self)


def lingering_check(plan: ClusterPlan) -> LingeringCheck:
    wanted = {each.name: NodeSpec.of(plan, each) for each in plan.allocated_machines}
    return LingeringCheck(plan.tenant.name, plan.endpoint, wanted, _leaving(plan))


def _wanted(plan: ClusterPlan) -> dict[str, NodeSpec]:
    return {each.name: NodeSpec.of(plan, each) for each in plan.machines}


def _leaving(plan: ClusterPlan) -> dict[str, NodeSpec]:
    return {each.machine.name: NodeSpec.of_leaving(plan, each) for each in plan.leaving}


def _entry_nodes(plan: ClusterPlan) -> Sequence[Machine]:
    """A worker passes no call on, so a talosconfig without a control plane can name only one node."""
    return [each for each in plan.machines if each.is_control_plane] or plan.machines[:1]


def _talos_endpoints(plan: ClusterPlan) -> list[str]:
    return [*dict.fromkeys(each.route.endpoint for each in _entry_nodes(plan) if each.address != UNALLOCATED)]


def _default_node(plan: ClusterPlan) -> str | None:
    """Behind NAT, an endpoint's address names no node."""
    return next((each.route.node for each in _entry_nodes(plan) if each.is_behind_nat), None)


def _releases(plan: ClusterPlan) -> list[tuple[str, str]]:
    """Lists the namespace and name of each Helm release that is installed inside the cluster."""
    return [
        *((each.namespace, each.name) for each in installations.all_installations(plan)),
        *controllers_of(plan.tenant).tenant_releases,
    ]
