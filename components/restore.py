"""Passes a run's restore, if it has one, to the resources that take part in it."""

from typing import Any

from tenantry.components.checks import DependsOn
from tenantry.components.component import Component
from tenantry.components.own_resource import OwnResource
from tenantry.components.run_options import RunOptions
from tenantry.fleet.plan.cluster import ClusterPlan


def secrets_inputs(plan: ClusterPlan, run: RunOptions) -> dict[str, Any]:
    """Returns the inputs with which the cluster's `Secrets` begin a restore."""
    return {"backups": plan.tenant.fleet.backups.encode(), "restore_from": run.restore_from}


def rollout_inputs(
    plan: ClusterPlan,
    run: RunOptions,
    secrets: OwnResource,
    roster: OwnResource,
    machines: DependsOn,
    timeout: int,
    parent: Component,
) -> dict[str, Any]:
    """Returns the inputs with which the `Rollout` takes backups and restores one."""
    return secrets_inputs(plan, run)
