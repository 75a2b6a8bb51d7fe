"""All that the service reads and writes: the autoscaler's Secret, the two records, and the tenant's Nodes."""

import threading
from collections.abc import Callable, Mapping

from tenantry.automation.controller.autoscaler.node_groups import NodeGroup, ProviderIds
from tenantry.automation.controller.controller import Controller
from tenantry.automation.reconcile.scaling import Scaler
from tenantry.clients.kubernetes.client import Kubernetes, kubeconfig_of
from tenantry.clients.kubernetes.inspection import Inspector
from tenantry.fleet.errors import InputError
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan import autoscaler
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import PoolNodes


class Backend:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._lock = controller, threading.Lock()
        self._management: Inspector | None = None

    def knows(self, tenant: str) -> bool:
        """Answers from memory, so that a stranger's made-up names cost no request."""
        assessor = self._controller.assessor
        return tenant in assessor.stores.records.cached or tenant in assessor.desired.fleet.tenants

    def secret(self, tenant: str) -> Mapping[str, str]:
        """Returns the files of its autoscaler, or none."""
        if (management := self._controller.assessor.desired.fleet.file.management) is None:
            return {}
        kubeconfig = kubeconfig_of(management)
        with self._lock:
            client = self._management = self._management or Inspector(kubeconfig)
            client.use_kubeconfig(kubeconfig)
        return client.secret_data(management_namespace(tenant), autoscaler.RELEASE)

    def groups(self, tenant: str, *, rereads: bool) -> dict[str, NodeGroup]:
        """Reads the node record. With `rereads` also the runner's, which another replica may have written."""
        assessor = self._controller.assessor
        scaler, record = Scaler(assessor), assessor.record_of(tenant)
        if rereads or not (record.applied and record.applied.pools):
            record = assessor.stores.records.get(tenant)
        try:
            scaler.require_scalable(tenant)
            takes_orders = True
        except InputError:
            takes_orders = False
        applied, pools = record.applied.pools if record.applied else {}, scaler.pools_of(record)
        return {name: NodeGroup(pool, applied[name], takes_orders) for name, pool in pools.items()}

    def provider_ids(self, kubeconfig: str) -> ProviderIds:
        with Kubernetes(kubeconfig) as cluster:
            return {name: node.provider_id for name, node in cluster.nodes().items() if node.provider_id}

    def order(self, tenant: str, pool: str, change: Callable[[ScaledPool], PoolNodes]) -> PoolNodes:
        controller = self._controller
        entry = Scaler(controller.assessor).order(controller.assessor.record_of(tenant), pool, change)
        leaving = f", without {', '.join(entry.leaving)}" if entry.leaving else ""
        message = f"the autoscaler asks for pool {pool} at size {entry.target_size}{leaving}"
        controller.log.info(message, event="order", tenant=tenant, pool=pool, size=entry.target_size)
        controller.on_scaling(tenant, is_removal=bool(entry.leaving))
        return entry
