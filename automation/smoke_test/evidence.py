"""Reads the logs that may say why a step failed, before the tenant is destroyed."""

from collections.abc import Callable
from functools import partial

from tenantry.automation.engine import post_mortems
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.smoke_test.cluster import ThrowawayCluster
from tenantry.automation.smoke_test.workload import WORKLOAD
from tenantry.clients.kubernetes.client import Kubernetes, management_kubeconfig
from tenantry.clients.kubernetes.health import watched_workloads
from tenantry.clients.post_mortems import ask_all
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.cluster import ClusterPlan

_LOG_SECONDS = 3600


def logs_of(cluster: ClusterPlan, stored: StoredStack, redact: Callable[[str], str]) -> dict[str, str]:
    """Returns each log by its title. One that cannot be read says why."""
    tenant, sources = cluster.tenant, dict[str, Callable[[], object]]()
    if admin := stored.admin_credential("Kubeconfig"):
        sources["The cluster's warnings"] = partial(_warnings, admin)
        for each in (*watched_workloads(tenant), WORKLOAD):
            kubeconfig = management_kubeconfig(tenant) if each.cluster == "management" else admin
            sources[str(each)] = partial(_container_logs, kubeconfig or "", each)
    for machine in cluster.machines:
        for title, source in post_mortems.sources_for(tenant, stored, machine).items():
            sources[f"{machine.name}: {title}"] = source
    return {title: text for title, text in ask_all(sources, redact).items() if text}


def _warnings(kubeconfig: str) -> str:
    with ThrowawayCluster(kubeconfig) as cluster:
        return cluster.warnings()


def _container_logs(kubeconfig: str, workload: Workload) -> str:
    with Kubernetes(kubeconfig) as cluster:
        state = cluster.workload(workload)
        containers = [
            (pod.name, each.name) for pod in (state.pods if state else ()) for each in pod.containers
        ]
        return "\n".join(
            f"{container}: {line}"
            for pod, container in containers
            for line in cluster.log(workload.namespace, pod, container, _LOG_SECONDS)[-10:]
        )
