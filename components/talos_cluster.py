"""Turns machines that run Talos into a Kubernetes cluster, and gives out the ways into it."""

import asyncio
from collections.abc import Sequence
from functools import cached_property

import pulumi
import pulumi_kubernetes

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.components import ca_rotation, restore
from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent, Component
from tenantry.components.kubernetes_provider import kubernetes_provider
from tenantry.components.own_resource import OwnResource
from tenantry.components.run_options import RunOptions
from tenantry.components.secret_values import SecretValues
from tenantry.fleet.plan import installations
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.provider import talos
from tenantry.provider.rollout.lingering import LingeringCheck
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.sites import kind_of


class TalosCluster(ChildComponent):
    def __init__(
        self,
        plan: ClusterPlan,
        secrets: OwnResource,
        after: Sequence[pulumi.Resource],
        machines: DependsOn,
        timeout: int,
        run: RunOptions,
        parent: Component,
        secret_values: SecretValues,
    ) -> None:
        super().__init__("tenantry:index:TalosCluster", "talos", parent)
        self._plan = plan
        self.secret_values = secret_values
        wanted = {machine.name: NodeSpec.of(plan, machine) for machine in plan.machines}
        leaving = {each.machine.name: NodeSpec.of_leaving(plan, each) for each in plan.leaving}
        self.lingering_check = LingeringCheck(plan.tenant.name, plan.endpoint, wanted, leaving)
        roster = OwnResource(
            talos.Roster,
            "nodes",
            self,
            after,
            nodes=self.secret_values.node_specs(wanted),
            leaving={name: spec.model_dump() for name, spec in leaving.items()} or None,
            lingering=self._lingering(secrets),
        )
        self.secrets_bundle = ca_rotation.secrets_in_force(
            plan, run, secrets, roster, machines, timeout, self
        )
        self._common = {"secrets": self.secrets_bundle, "cluster": plan.tenant.name}
        self.rollout = OwnResource(
            talos.Rollout,
            "nodes",
            self,
            machines,
            **self._common,
            endpoint=plan.endpoint,
            contract=plan.contract,
            nodes=roster.output("entries"),
            secret_values=self.secret_values.for_nodes(wanted),
            is_from_a_backup=secrets.output("is_from_a_backup"),
            defers_reboots=run.defers_reboots or None,
            power=dict(plan.connection),
            timeout=timeout,
            **restore.rollout_inputs(plan, run, secrets, roster, machines, timeout, self),
            releases=[list(each) for each in _releases(plan)],
        )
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
            endpoints=[str(machine.address) for machine in plan.machines if machine.is_control_plane],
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
            endpoint=self._plan.endpoint,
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
        if self._plan.never_bootstrapped or not self._plan.leaving:
            return None

        async def ask(bundle: str) -> list[str]:
            return await asyncio.to_thread(self.lingering_check.seen, ClusterSecrets(bundle))

        return pulumi.Output.unsecret(secrets.output("bundle").apply(ask))

    @cached_property
    def _kubernetes(self) -> pulumi_kubernetes.Provider:
        return kubernetes_provider("tenant", self.bootstrapped_kubeconfig, self)


def _releases(plan: ClusterPlan) -> list[tuple[str, str]]:
    """Lists the namespace and name of each Helm release that is installed inside the cluster."""
    return [
        *((each.namespace, each.name) for each in installations.all_installations(plan)),
        *kind_of(plan.tenant.site).controllers(plan.tenant).tenant_releases,
    ]
