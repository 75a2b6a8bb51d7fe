"""Declares the Helm releases that a tenant's files ask for inside its cluster."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pulumi
from pulumi_kubernetes.helm.v3 import Release

from tenantry.clients.kubernetes.node_admin import NodeAdmin
from tenantry.clients.waiting import TemporaryError
from tenantry.components.checks import checked
from tenantry.components.component import ChildComponent, Component
from tenantry.components.releases import PACKAGE, portable_path
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.plan import installations
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.add_ons import Installation

_MANIFESTS = PACKAGE / "charts" / "manifests"


def install(plan: ClusterPlan, cluster: TalosCluster, parent: Component) -> list[Release]:
    """Declares the network plugin, the load balancer and the add-ons. Each waits for the one before."""
    ordered, admins = (
        installations.ordered_installations(plan),
        installations.admins_installation(plan.tenant),
    )
    if not (ordered or admins):
        return []
    group = ChildComponent("tenantry:index:AddOns", "add-ons", parent)

    def release(wanted: Installation, after: Sequence[Release]) -> Release:
        options = cluster.inside(group).merge(
            pulumi.ResourceOptions(depends_on=after, delete_before_replace=True)
        )
        return Release(
            group.child_name(wanted.name),
            name=wanted.name,
            namespace=wanted.namespace,
            create_namespace=True,
            max_history=5,
            # Not this one run's --timeout, which would be stored as a change.
            timeout=plan.tenant.fleet.timeout(None),
            **_source(wanted),
            opts=options,
        )

    releases: list[Release] = []
    for each in ordered:
        releases.append(release(each, releases[-1:]))
    group.register_outputs({})
    return [*releases, *([release(admins, [])] if admins else [])]


def revoke_removed_admins(plan: ClusterPlan, cluster: TalosCluster, after: pulumi.CustomResource) -> None:
    """Takes removed admins out of their binding at the start of a run.

    Their release waits for the rollout, and is deleted only after the gate. An admin could hold up both.
    """
    admins = installations.admins_installation(plan.tenant)

    def revoke(kubeconfig: str) -> None:
        with suppress(TemporaryError), NodeAdmin(kubeconfig) as api:
            api.bind_only(installations.ADMINS_BINDING, admins.manifests[0]["subjects"] if admins else [])

    if not plan.never_bootstrapped:
        checked([after], revoke, cluster.kubeconfig)


def _source(wanted: Installation) -> dict[str, Any]:
    if wanted.manifests:
        return {
            "chart": portable_path(_MANIFESTS),
            "values": {"objects": [json.dumps(each) for each in wanted.manifests]},
        }
    # By way of JSON, since a number in the files also remembers its spelling.
    common = {"version": wanted.version, "values": json.loads(json.dumps(wanted.values))}
    if wanted.repository.startswith("oci://"):
        return {"chart": f"{wanted.repository}/{wanted.chart}", **common}
    return {"chart": wanted.chart, "repository_opts": {"repo": wanted.repository}, **common}
