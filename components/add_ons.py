"""Declares the Helm releases that a tenant's files ask for inside its cluster."""

from collections.abc import Callable
from contextlib import suppress

import pulumi
from pulumi_kubernetes.core.v1 import NamespacePatch
from pulumi_kubernetes.helm.v3 import Release

from tenantry.clients.kubernetes.node_admin import NodeAdmin
from tenantry.clients.waiting import TemporaryError
from tenantry.components.add_on_steps import AddOnSteps
from tenantry.components.checks import DependsOn, checked
from tenantry.components.component import ChildComponent, Component
from tenantry.components.release_inputs import chart_and_values
from tenantry.components.talos_cluster import TalosCluster
from tenantry.components.type_tokens import ADD_ONS
from tenantry.fleet.plan import installations, role_bindings
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.manifests import POD_SECURITY_LABEL
from tenantry.fleet.schema.add_ons import Installation


def install(
    plan: ClusterPlan,
    cluster: TalosCluster,
    parent: Component,
    site_problems: Callable[[], list[str]],
    timeout: int,
) -> list[Release]:
    """Declares the network plugin, the load balancer and the add-ons. Each waits for the one before."""
    ordered = installations.ordered_installations(plan)
    access = installations.access_installations(plan.tenant)
    if not (ordered or access):
        return []
    group = ChildComponent(ADD_ONS, "add-ons", parent)
    # Not this one run's --timeout, which would be stored as a change.
    helm_timeout = plan.tenant.fleet.timeout(None)
    steps = AddOnSteps(plan, cluster, site_problems, timeout, helm_timeout)

    def release(wanted: Installation, after: DependsOn) -> Release:
        # A refresh reads the live values, which may have a secret that the files no longer use.
        options = pulumi.ResourceOptions(
            depends_on=after, delete_before_replace=True, additional_secret_outputs=["values"]
        )
        return Release(
            group.child_name(wanted.name),
            name=wanted.name,
            namespace=wanted.namespace,
            create_namespace=True,
            max_history=5,
            timeout=helm_timeout,
            **chart_and_values(wanted, cluster.secret_values),
            opts=cluster.inside(group).merge(options),
        )

    levels = {each.namespace: each.pod_security for each in ordered if each.pod_security}
    labelled = [_pod_security(name, level, cluster, group) for name, level in levels.items()]
    releases: list[Release] = []
    last = steps.keeping_objects(labelled) if ordered else []
    for each in ordered:
        prepared = steps.preparing(each, last)
        releases.append(release(each, prepared))
        steps.watch(each, releases[-1], prepared)
        last = steps.finishing(each, releases[-1])
    group.register_outputs({})
    return [*releases, *(release(each, []) for each in access)]


def revoke_removed_people(plan: ClusterPlan, cluster: TalosCluster, after: pulumi.CustomResource) -> None:
    """Takes removed admins and viewers out of their bindings at the start of a run.

    Their release waits for the rollout, and is deleted only after the gate. An admin could hold up both.
    """

    def revoke(kubeconfig: str) -> None:
        with suppress(TemporaryError), NodeAdmin(kubeconfig) as api:
            for binding, subjects in role_bindings.subjects_by_binding(plan.tenant.settings.access).items():
                api.bind_only(binding, subjects)

    if not plan.never_bootstrapped:
        checked([after], revoke, cluster.kubeconfig)


def _pod_security(namespace: str, level: str, cluster: TalosCluster, parent: Component) -> NamespacePatch:
    """Declares one label of a namespace, which is made if it is missing. A delete takes only the label."""
    return NamespacePatch(
        parent.child_name(namespace),
        metadata={
            "name": namespace,
            "labels": {POD_SECURITY_LABEL: level},
            "annotations": {
                "pulumi.com/patchForce": "true",
                "pulumi.com/patchFieldManager": "tenantry-pod-security",
            },
        },
        opts=cluster.inside(parent),
    )
