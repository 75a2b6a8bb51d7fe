"""Checks a cluster's Nodes and controllers, for the readiness gate and for `status`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health import hosted_workloads
from tenantry.fleet.health.readiness import ExpectedNode, Workload, controller_problems, node_problems
from tenantry.fleet.plan.hosted.names import KONNECTIVITY_AGENT, hosting_namespace
from tenantry.fleet.plan.installations import SYSTEM_NAMESPACE
from tenantry.fleet.tenant import Tenant
from tenantry.sites.controllers import controllers_of


def expected_workloads(tenant: Tenant[Any]) -> list[Workload]:
    """Lists what must run for the tenant to count as ready: its controllers, and a hosted control plane."""
    controllers = list(controllers_of(tenant).workloads)
    if not tenant.is_hosted:
        return controllers
    agents = Workload("tenant", "DaemonSet", SYSTEM_NAMESPACE, KONNECTIVITY_AGENT)
    has_nodes = bool(tenant.virtual_nodes) or any(each.addresses for each in tenant.static_pools.values())
    wanted = [*controllers, *hosted_workloads.workloads(tenant), agents]
    return [each for each in wanted if has_nodes or each.cluster == "management"]


def watched_workloads(tenant: Tenant[Any]) -> list[Workload]:
    """Adds a hosted etcd, for what watches a tenant between runs. A run asks its members themselves."""
    etcd = Workload("management", "StatefulSet", hosting_namespace(tenant.name), "etcd")
    return [*expected_workloads(tenant), *([etcd] if tenant.is_hosted else [])]


@dataclass(frozen=True)
class HealthChecker:
    """Holds clients for a tenant's cluster and, if it has controllers, for the management cluster."""

    tenant: Kubernetes
    management: Kubernetes | None

    def problems(self, nodes: Sequence[ExpectedNode], controllers: Sequence[Workload]) -> list[str]:
        """Returns the reasons why the cluster is not ready. A ready cluster has none."""
        return self.check(nodes, controllers)[0]

    def check(
        self, nodes: Sequence[ExpectedNode], controllers: Sequence[Workload]
    ) -> tuple[list[str], list[str] | None]:
        """Returns the cluster's problems, and the names of the Nodes that are absent or not Ready.

        The names are None if the API does not answer.
        """
        try:
            states = self.tenant.nodes()
        except TemporaryError as error:
            # A hosted control plane's pods may show why.
            return [*self.hosted_problems(controllers), str(error)], None
        problems = [*node_problems(nodes, states), *self._workload_problems(controllers)]
        unready = [each.name for each in nodes if not (each.name in states and states[each.name].ready)]
        return list(dict.fromkeys(problems)), unready

    def hosted_problems(self, controllers: Sequence[Workload]) -> list[str]:
        """Returns the problems of those workloads that are a hosted control plane's."""
        return self._workload_problems([each for each in controllers if each.is_hosted])

    def _workload_problems(self, controllers: Sequence[Workload]) -> list[str]:
        problems = []
        for controller in controllers:
            cluster = self.management if controller.cluster == "management" else self.tenant
            try:
                problems += controller_problems(controller, cluster.workload(controller) if cluster else None)
            except TemporaryError as error:
                problems.append(f"In the {controller.cluster} cluster: {error}")
        return list(dict.fromkeys(problems))


@contextmanager
def health_checker(kubeconfig: str, management_kubeconfig: str | None) -> Iterator[HealthChecker]:
    """Connects to both clusters, and closes the connections afterwards."""
    with ExitStack() as clients:
        tenant = clients.enter_context(Kubernetes(kubeconfig))
        management = (
            clients.enter_context(Kubernetes(management_kubeconfig)) if management_kubeconfig else None
        )
        yield HealthChecker(tenant, management)
