"""Looks at a cluster and its controllers, for the readiness gate and for `status`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health.readiness import ExpectedNode, Workload, controller_problems, node_problems


@dataclass(frozen=True)
class HealthChecker:
    tenant: Kubernetes
    management: Kubernetes | None

    def problems(self, nodes: Sequence[ExpectedNode], controllers: Sequence[Workload]) -> list[str]:
        return self.check(nodes, controllers)[0]

    def check(
        self, nodes: Sequence[ExpectedNode], controllers: Sequence[Workload]
    ) -> tuple[list[str], list[str] | None]:
        """The faults, and the Nodes that are absent or not Ready, if the API answers."""
        try:
            states = self.tenant.nodes()
        except TemporaryError as error:
            return [str(error)], None
        faults = list(node_problems(nodes, states))
        for controller in controllers:
            cluster = self.management if controller.cluster == "management" else self.tenant
            try:
                faults += controller_problems(controller, cluster.workload(controller) if cluster else None)
            except TemporaryError as error:
                faults.append(f"In the {controller.cluster} cluster: {error}")
        unready = [each.name for each in nodes if not (each.name in states and states[each.name].ready)]
        return list(dict.fromkeys(faults)), unready


@contextmanager
def health_checker(kubeconfig: str, management_kubeconfig: str | None) -> Iterator[HealthChecker]:
    with ExitStack() as clients:
        tenant = clients.enter_context(Kubernetes(kubeconfig))
        management = (
            clients.enter_context(Kubernetes(management_kubeconfig)) if management_kubeconfig else None
        )
        yield HealthChecker(tenant, management)
