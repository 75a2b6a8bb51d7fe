"""Declares what surrounds the release of a hosted control plane for the sake of its etcd."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pulumi

from tenantry.clients.hosted.observation import Observation
from tenantry.components import checks, restore
from tenantry.components.checks import DependsOn
from tenantry.components.component import Component
from tenantry.components.own_resource import OwnResource
from tenantry.components.run_options import RunOptions
from tenantry.fleet.health.etcd import VolumeSpec
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.hosted.values import control_plane_values, etcd_pod_digest
from tenantry.provider import hosted
from tenantry.provider.hosted.etcd_steps import EtcdSteps


@dataclass(frozen=True)
class DeclaredEtcd:
    # The chart's value `etcd`.
    values: Mapping[str, str]
    # What the release waits for.
    before: DependsOn
    # Takes the release, and returns what shows etcd to be healthy.
    after: Callable[[pulumi.CustomResource], DependsOn]
    # The last restore for which etcd was wiped. Empty if there is none.
    wiped_for: pulumi.Output[str]


def declare(
    plan: ClusterPlan,
    observed: Observation,
    run: RunOptions,
    secrets: OwnResource,
    management: pulumi.Output[str],
    after: Sequence[pulumi.CustomResource],
    timeout: int,
    parent: Component,
) -> DeclaredEtcd:
    tenant, bundle = plan.tenant, secrets.output("bundle")
    volume = VolumeSpec(tenant.hosting.volume_size, tenant.hosting.storage_class or "")
    steps = EtcdSteps(
        tenant.name,
        tenant.spec.control_plane.count,
        volume,
        tenant.settings.kubernetes,
        tenant.fleet.backups.encode(),
        timeout,
        checks.progress_of(parent),
    )
    wiped_for = restore.declare_wipe(
        hosted.EtcdWipe, {"management": management}, plan, run, secrets, after, timeout, parent
    )
    # A static site keeps no record.
    is_on_record = plan.recorded_serial is not None and not plan.never_bootstrapped

    def before_release(kubeconfig: str, text: str, _wiped_for: str) -> None:
        steps.before_release(kubeconfig, text)

    def after_release(release: pulumi.CustomResource) -> DependsOn:
        started = OwnResource(
            hosted.Etcd,
            "etcd",
            parent,
            [release],
            management=management,
            secrets=bundle,
            cluster=tenant.name,
            count=steps.count,
            timeout=timeout,
            backups=steps.backups,
            has_had_data=secrets.output("is_from_a_backup").apply(lambda found: found or is_on_record),
            restore_from=run.restore_from,
            wiped_for=wiped_for,
            kubernetes=str(steps.kubernetes),
            volume_size=volume.size,
            storage_class=volume.storage_class,
            pod_digest=etcd_pod_digest(control_plane_values(plan)),
            has_outdated_pods=observed.has_outdated_etcd,
        )
        return checks.checked([release, started], steps.after_release, management, bundle)

    before = checks.checked(after, before_release, management, bundle, wiped_for)
    return DeclaredEtcd({"kubernetes": str(steps.kubernetes)}, before, after_release, wiped_for)
