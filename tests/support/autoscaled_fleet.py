"""A backend in memory for the service that answers the autoscalers."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tenantry.automation.controller.autoscaler.node_groups import NodeGroup
from tenantry.automation.reconcile.record import AppliedPool
from tenantry.clients.scaling import certificates
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import PoolNodes
from tenantry.fleet.schema.values import GIB

SHAPE = AppliedPool(
    min=0,
    max=4,
    cpu=2,
    memory=4 * GIB,
    disk=20 * GIB,
    labels={"tier": "web"},
    taints=[{"key": "only", "value": "web", "effect": "NoSchedule"}],
)


def issued(tenant, days=365):
    return {**certificates.issue(tenant, datetime.now(UTC) + timedelta(days=days)), "kubeconfig": tenant}


class Fleet:
    """Stands for the management cluster and the tenants' clusters. Each tenant has one pool."""

    def __init__(self):
        self.secrets = {name: issued(name) for name in ("acme", "beta")}
        self.pools = {
            "acme": ScaledPool("acme", "web", 0, 4, PoolNodes()),
            "beta": ScaledPool("beta", "db", 1, 2, PoolNodes(nodes=("beta-db-1",))),
        }
        self.ids, self.reads, self.paused, self.now = {}, [], False, 0.0
        self.before_listing = lambda tenant: None

    def has(self, **entry):
        self.pools["acme"] = replace(self.pools["acme"], entry=PoolNodes(**entry))

    def knows(self, tenant):
        return tenant in self.pools

    def secret(self, tenant):
        self.reads.append("secret")
        return self.secrets.get(tenant, {})

    def groups(self, tenant, *, rereads):
        self.reads.append("records" if rereads else "node record")
        return {self.pools[tenant].name: NodeGroup(self.pools[tenant], SHAPE, not self.paused)}

    def provider_ids(self, kubeconfig):
        self.before_listing(kubeconfig)
        return self.ids

    def order(self, tenant, pool, change):
        self.pools[tenant] = replace(self.pools[tenant], entry=change(self.pools[tenant]))
        return self.pools[tenant].entry
