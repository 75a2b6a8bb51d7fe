"""Everything that a rollout reaches outside itself: the cluster, its site, its backups, time and threads."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TypeVar

from tenantry import sites
from tenantry.clients.backups import BackupStore
from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.kubernetes.node_admin import NodeAdmin
from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.node import TalosNode
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.route import Route
from tenantry.fleet.schema.backups import Backups
from tenantry.sites.machines import Machines

Item = TypeVar("Item")
Result = TypeVar("Result")

_PARALLEL_NODES = 32


class Environment:
    """Makes the clients that the Talos resources work through, so that their own code does no I/O."""

    clock: Clock = SYSTEM_CLOCK

    def talos_node(self, secrets: ClusterSecrets, name: str, route: Route) -> TalosNode:
        return secrets.node(name, route)

    def kubernetes(self, secrets: ClusterSecrets, server: str, private_address: str = "") -> NodeAdmin:
        """Returns a client that is cluster-admin for a day."""
        expires = self.clock.now() + timedelta(days=1)
        login = secrets.kubeconfig(
            "cluster", server, "tenantry", ["system:masters"], expires, private_address
        )
        return NodeAdmin(login, seeks_server=bool(private_address))

    def api_server(self, secrets: ClusterSecrets, route: Route) -> NodeAdmin:
        """Returns such a client for one node's API server.

        Behind NAT that is told from the others by its certificate, which alone has its private address.
        """
        return self.kubernetes(secrets, f"https://{route.address}:{API_PORT}", route.private_address)

    def hosted_etcd(self, management: str, tenant: str, secrets: ClusterSecrets) -> HostedEtcd:
        return HostedEtcd(management, tenant, secrets)

    def generator(
        self, secrets: ClusterSecrets, cluster: str, endpoint: str, contract: str, kubernetes: str
    ) -> Generator:
        return Generator(secrets, cluster, endpoint, contract, kubernetes)

    def new_secrets(self, contract: str) -> ClusterSecrets:
        return new_secrets(contract)

    def machines(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        return sites.machines_at(tenant, connection)

    def backup_store(self, tenant: str, settings: str) -> BackupStore:
        return BackupStore(Backups.model_validate_json(settings), tenant)

    def in_parallel(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Returns the results in order. An error is raised only once all work that has begun has ended."""
        with ThreadPoolExecutor(_PARALLEL_NODES) as pool:
            return list(pool.map(work, items))


DEFAULT_ENVIRONMENT = Environment()
