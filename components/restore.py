"""Passes a run's restore, if it has one, to the resources that take part in it."""

import time
from collections.abc import Mapping
from typing import Any

import pulumi

from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.components.checks import DependsOn
from tenantry.components.component import Component
from tenantry.components.own_resource import OwnResource
from tenantry.components.run_options import RunOptions
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.backups import RESTORE_ID_VARIABLE
from tenantry.provider import talos
from tenantry.provider.restore.wipe import Wipe
from tenantry.provider.talos.etcd_wipe import members_in


def secrets_inputs(plan: ClusterPlan, run: RunOptions) -> dict[str, Any]:
    """Returns the inputs with which the cluster's `Secrets` begin a restore."""
    request: dict[str, Any] = {"restore_from": ""}
    if run.restore_from:
        request = {**_request(run), "members": plan_members(plan)}
    if run.restore_from and plan.tenant.is_hosted:
        request["management"] = pulumi.Output.secret(hosting_kubeconfig(plan.tenant))
    return {"backups": plan.tenant.fleet.backups.encode(), **request}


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
    own = {"members": roster.output("entries").apply(members_in), "power": dict(plan.connection)}
    return {
        "backups": plan.tenant.fleet.backups.encode(),
        "restore_from": run.restore_from,
        "wiped_for": declare_wipe(talos.EtcdWipe, own, plan, run, secrets, machines, timeout, parent),
    }


def declare_wipe(
    model: type[Wipe],
    own_inputs: Mapping[str, Any],
    plan: ClusterPlan,
    run: RunOptions,
    secrets: OwnResource,
    after: DependsOn,
    timeout: int,
    parent: Component,
) -> pulumi.Output[str]:
    """Declares the wipe in a stack that is asked for a restore, or ever was, and returns its `wiped_for`."""
    started = time.time()

    def warn_if_earlier(wiped_at: float | None) -> None:
        if wiped_at and wiped_at < started:
            pulumi.log.warn(
                f"This stack has restored {run.restore_from} before, so etcd is not wiped for it again. To "
                f"restore it once more, also set {RESTORE_ID_VARIABLE} to a new value."
            )

    def declare() -> pulumi.Output[str]:
        wipe = OwnResource(
            model,
            "etcd",
            parent,
            after,
            secrets=secrets.output("bundle"),
            cluster=plan.tenant.name,
            timeout=timeout,
            backups=plan.tenant.fleet.backups.encode(),
            is_from_a_backup=secrets.output("is_from_a_backup"),
            restores=secrets.output("restores"),
            **own_inputs,
            **_request(run),
        )
        if run.restore_from and not run.restore_id:
            wipe.output("wiped_at").apply(warn_if_earlier)
        return wipe.output("wiped_for")

    if run.restore_from:
        return declare()
    # A program cannot read its state, so only the outputs of `Secrets` tell of an earlier restore.
    return secrets.output("restores").apply(lambda earlier: declare() if earlier else "")


def plan_members(plan: ClusterPlan) -> dict[str, str]:
    """Returns the text of the route to each machine that may run etcd, by name."""
    machines = [*plan.allocated_machines, *(each.machine for each in plan.leaving if each.is_reachable)]
    return {each.name: str(each.route) for each in machines if each.is_control_plane}


def _request(run: RunOptions) -> dict[str, Any]:
    return {
        "restore_from": run.restore_from,
        "restore_id": run.restore_id,
        "restore_force": run.restore_force,
    }
