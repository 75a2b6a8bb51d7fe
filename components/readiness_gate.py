"""The last step of every `up`: it succeeds only when the cluster is ready.

Pulumi's deletes and the runner's clean-up come after it, so it also checks that they are safe.
"""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import pulumi

from tenantry.clients.helm.keeping import keep_objects
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.controller_logs import explained_crash_loops
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError, wait_until
from tenantry.components.checks import DependsOn, checked, progress_of
from tenantry.components.talos_cluster import TalosCluster, lingering_check
from tenantry.fleet.health.readiness import ExpectedNode
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.installations import ordered_installations
from tenantry.provider.rollout.boots import BootCheck
from tenantry.sites.controllers import controllers_of


def await_readiness(
    cluster: TalosCluster,
    installed: Sequence[pulumi.CustomResource],
    site_problems: Callable[[], list[str]],
    management_kubeconfig: str | None,
    timeout: int,
    excused: Collection[str] = (),
) -> DependsOn:
    """Returns the rollout and what is `installed`, for `depends_on`, once the cluster is ready.

    It does not wait for an `excused` node that is down, nor then for what has a pod on every node.
    """
    tenant, run_started, progress = cluster.addressed.observed.tenant, time.time(), progress_of(cluster)
    controllers = controllers_of(tenant)

    def wait(plan: ClusterPlan, kubeconfig: str, rollout_started: float, bundle: str) -> None:
        nodes = [ExpectedNode(each.name, str(each.route), each.under_ccm) for each in plan.machines]
        workloads = health.expected_workloads(tenant)
        deadline = max(run_started, rollout_started) + timeout
        heading = f"Tenant {tenant.name} was not ready within {timeout} s."
        secrets = ClusterSecrets(bundle)
        boots = BootCheck(secrets, is_hosted=tenant.is_hosted)
        with health.health_checker(kubeconfig, management_kubeconfig) as health_checker:

            def problems() -> list[str]:
                found, unready = health_checker.check(nodes, workloads)
                if down := {*(unready or ())}.intersection(excused):
                    found, unready = health_checker.check(
                        [each for each in nodes if each.name not in down],
                        [each for each in workloads if each.kind != "DaemonSet"],
                    )
                if found and (management := health_checker.management):
                    # A cause comes first, since the progress shows only one problem.
                    with suppress(TemporaryError):
                        found = [*explained_crash_loops(management, controllers), *found]
                ready = (
                    []
                    if unready is None
                    else [each for each in nodes if each.name not in (*unready, *excused)]
                )
                return [
                    *(site_problems() if found or not excused else ()),
                    *found,
                    *boots.problems({each.name: each.route for each in ready}),
                ]

            wait_until(problems, deadline, heading, progress)
        lingering_check(plan).require_none(secrets, deadline, progress)

        def keep() -> list[str]:
            with PlainObjects(kubeconfig) as api:
                keep_objects(api, {each.namespace for each in ordered_installations(plan)})
            return []

        wait_until(keep, deadline, heading, progress)

    return checked(
        [cluster.rollout, *cluster.servers, *installed],
        wait,
        cluster.addressed.apply(lambda plan: plan),
        cluster.kubeconfig,
        cluster.rollout.output("waiting_since"),
        cluster.secrets_bundle,
    )
