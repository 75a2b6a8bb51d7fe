"""Reads the addresses that MetalLB has given to a tenant's listeners."""

from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.plan import listeners
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.installations import SYSTEM_NAMESPACE


class ListenerAddresses(PlainObjects):
    def within_range(self, plan: ClusterPlan) -> dict[str, str]:
        """Returns each listener's address by its key, or an empty one."""
        found = {}
        for key in plan.tenant.spec.listeners:
            metadata = {"name": listeners.service_name(key), "namespace": SYSTEM_NAMESPACE}
            service = self.get({"apiVersion": "v1", "kind": "Service", "metadata": metadata})
            found[key] = listeners.address_of(service or {}, plan)
        return found
