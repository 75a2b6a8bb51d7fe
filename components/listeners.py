"""Declares a tenant's listeners inside its cluster, on a site without load balancers of its own.

MetalLB chooses their addresses, and each keeps its own while others come and go. They are read from the
cluster in every run and stored only in the outputs, so no kill, restore or rebuilt state leaves a stale one.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import pulumi
from pulumi.output import UNKNOWN
from pulumi_kubernetes.helm.v3 import Release

from tenantry.clients.helm import preparation
from tenantry.clients.kubernetes.listener_addresses import ListenerAddresses
from tenantry.clients.waiting import TemporaryError, wait_until
from tenantry.components import checks
from tenantry.components.component import ChildComponent, Component
from tenantry.components.release_inputs import chart_and_values
from tenantry.components.talos_cluster import TalosCluster
from tenantry.components.type_tokens import LISTENERS
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.installations import listener_installations
from tenantry.fleet.schema.add_ons import Installation


@dataclass(frozen=True)
class Listeners:
    releases: Sequence[Release] = ()
    # By each listener's key.
    addresses: Mapping[str, pulumi.Output[str]] = field(default_factory=dict)


def declare(
    plan: ClusterPlan,
    cluster: TalosCluster,
    after: Sequence[pulumi.CustomResource],
    timeout: int,
    parent: Component,
    *,
    is_restoring: bool = False,
) -> Listeners:
    """Declares nothing where the site makes the load balancers. `after` holds MetalLB's releases."""
    if not (installations := listener_installations(plan)):
        return Listeners()
    (wanted,) = installations
    group = ChildComponent(LISTENERS, "listeners", parent)
    release = Release(
        group.child_name(wanted.name),
        name=wanted.name,
        namespace=wanted.namespace,
        max_history=5,
        # A relay is ready only once something listens on its node, which may be long after this run.
        skip_await=True,
        **chart_and_values(wanted, cluster.secret_values),
        opts=cluster.inside(group).merge(pulumi.ResourceOptions(depends_on=after)),
    )
    group.register_outputs({})
    found = _addresses(plan, wanted, cluster, release, timeout, is_restoring=is_restoring)
    return Listeners([release], {key: found.apply(itemgetter(key)).apply(_or_unknown) for key in _keys(plan)})


def _addresses(
    plan: ClusterPlan,
    wanted: Installation,
    cluster: TalosCluster,
    release: Release,
    timeout: int,
    *,
    is_restoring: bool,
) -> pulumi.Output[dict[str, str]]:
    """An `up` waits for every address. Any other run looks once, and gives an empty one if there is none.

    So does a restore: its backup may be older than a listener, which only the refresh after it brings back.
    """
    waits, progress = checks.are_due() and not is_restoring, checks.progress_of(cluster)

    def read(kubeconfig: str) -> dict[str, str]:
        found = dict.fromkeys(_keys(plan), "")

        def restore() -> list[str]:
            with ListenerAddresses(kubeconfig) as api:
                preparation.restore_deleted(api, wanted)
            return []

        def problems() -> list[str]:
            with ListenerAddresses(kubeconfig) as api:
                found.update(api.within_range(plan))
            first, last = plan.load_balancers
            return [
                f"listener {key} has no address: check that MetalLB runs, and that other Services leave one "
                f"free in {first}-{last}"
                for key, address in found.items()
                if not address
            ]

        if waits:
            heading = f"Tenant {plan.tenant.name} was not ready within {timeout} s."
            deadline = time.time() + timeout
            wait_until(restore, deadline, heading, progress)
            wait_until(problems, deadline, heading, progress)
        else:
            with suppress(TemporaryError):
                problems()
        return found

    async def in_thread(values: list[Any]) -> dict[str, str]:
        try:
            return await asyncio.to_thread(read, values[0])
        except TenantryError as error:
            raise pulumi.RunError(str(error)) from None

    needed = [cluster.bootstrapped_kubeconfig, *([release.id] if checks.are_due() else [])]
    return pulumi.Output.unsecret(pulumi.Output.all(*needed).apply(in_thread))


def _keys(plan: ClusterPlan) -> list[str]:
    return list(plan.tenant.spec.listeners)


def _or_unknown(address: str) -> Any:
    return UNKNOWN if not address and pulumi.runtime.is_dry_run() else address
