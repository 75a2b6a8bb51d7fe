"""Turns machines that run Talos into a Kubernetes cluster, and gives out the ways into it."""

import os
from collections.abc import Sequence
from functools import cached_property

import pulumi
import pulumi_kubernetes

from tenantry.components.checks import DependsOn
from tenantry.components.own_resource import OwnResource
from tenantry.fleet.plan import installations
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.backups import RESTORE_VARIABLE
from tenantry.provider import talos
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.sites import kind_of


class TalosCluster(pulumi.ComponentResource):
    def __init__(
        self,
        plan: ClusterPlan,
        secrets: OwnResource,
        after: Sequence[pulumi.Resource],
        machines: DependsOn,
        timeout: int,
        parent: pulumi.Resource,
    ) -> None:
        super().__init__("tenantry:index:TalosCluster", "talos", opts=pulumi.ResourceOptions(parent=parent))
        self._plan = plan
        self._common = {"secrets": secrets.output("bundle"), "cluster": plan.tenant.name}
        nodes = {machine.name: NodeSpec.of(plan, machine).model_dump() for machine in plan.machines}
        options = pulumi.ResourceOptions(parent=self, depends_on=after)
        roster = OwnResource(talos.Roster, "nodes", options, nodes=nodes)
        self.rollout = OwnResource(
            talos.Rollout,
            "nodes",
            pulumi.ResourceOptions(parent=self, depends_on=machines),
            **self._common,
            endpoint=plan.endpoint,
            contract=plan.contract,
            nodes=roster.output("entries"),
            is_from_a_backup=secrets.output("is_from_a_backup"),
            power=dict(plan.connection),
            timeout=timeout,
            **restoring(plan),
            releases=[list(each) for each in _releases(plan)],
        )
        if static := [str(machine.address) for machine in plan.machines if machine.static]:
            OwnResource(
                talos.StaticMachines, "static", options, secrets=secrets.output("bundle"), addresses=static
            )
        self.kubeconfig = self.kubeconfig_for("admin", self, groups=("system:masters",))
        self.talosconfig = OwnResource(
            talos.Talosconfig,
            "admin",
            pulumi.ResourceOptions(parent=self),
            **self._common,
            endpoints=[str(machine.address) for machine in plan.machines if machine.is_control_plane],
        ).output("content")
        self.register_outputs({})

    def kubeconfig_for(
        self, user: str, parent: pulumi.Resource, groups: tuple[str, ...] = ()
    ) -> pulumi.Output[str]:
        return OwnResource(
            talos.Kubeconfig,
            user.replace(":", "-"),
            pulumi.ResourceOptions(parent=parent),
            **self._common,
            endpoint=self._plan.endpoint,
            user=user,
            groups=list(groups),
        ).output("content")

    def inside(self, parent: pulumi.Resource) -> pulumi.ResourceOptions:
        """For an object in the cluster. It goes with the cluster, so a destroy never has to reach it."""
        return pulumi.ResourceOptions(parent=parent, provider=self._kubernetes, deleted_with=self.rollout)

    @cached_property
    def _kubernetes(self) -> pulumi_kubernetes.Provider:
        # Unknown until the cluster exists, so that no preview tries to reach it sooner.
        once_up = pulumi.Output.all(self.kubeconfig, self.rollout.output("bootstrapped"))[0]
        return kubernetes_provider("tenant", once_up, self)


def restoring(plan: ClusterPlan) -> dict[str, str]:
    return {
        "backups": plan.tenant.fleet.backups.encode(),
        "restore_from": os.environ.get(RESTORE_VARIABLE, ""),
    }


def _releases(plan: ClusterPlan) -> list[tuple[str, str]]:
    own = filter(
        None, [*installations.ordered_installations(plan), installations.admins_installation(plan.tenant)]
    )
    return [
        *((each.namespace, each.name) for each in own),
        *kind_of(plan.tenant.site).controllers(plan.tenant).tenant_releases,
    ]


def kubernetes_provider(
    name: str, kubeconfig: pulumi.Input[str], parent: pulumi.Resource
) -> pulumi_kubernetes.Provider:
    return pulumi_kubernetes.Provider(
        name,
        kubeconfig=pulumi.Output.secret(kubeconfig),
        # Without it, a new server address or CA would replace every object.
        cluster_identifier=name,
        # A revoked credential counts as unreachable, and must not make a refresh forget anything.
        delete_unreachable=False,
        opts=pulumi.ResourceOptions(parent=parent),
    )
