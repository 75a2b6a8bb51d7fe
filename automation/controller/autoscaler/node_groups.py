"""Describes a scaled pool in the autoscaler's terms. Nothing here does I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenantry.automation.controller.autoscaler import messages
from tenantry.automation.reconcile.record import AppliedPool
from tenantry.fleet.errors import InputError
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.schema.values import GIB, MIB

Fields = dict[str, Any]
# The providerID of each Node that has one, by the Node's name.
ProviderIds = Mapping[str, str]

_PLACEHOLDER = "tenantry://"
# What Talos reserves on a worker, and what the kubelet keeps free before it evicts.
_RESERVED_MILLICPU, _RESERVED_MEMORY = 50, (384 + 100) * MIB
# These are estimates. They err on the low side, since a node that proves too small would be made in vain.
_MEMORY_AFTER_THE_KERNEL, _DISK_AFTER_EVICTION, _SYSTEM_PARTITIONS = 0.94, 0.85, 3 * GIB
_PODS = "110"
# The autoscaler shows this to the tenant, and the site's own reason names its hosts.
_NO_ROOM = {
    "errorCode": "NO_ROOM",
    "errorMessage": "The site has no room for another node of this pool. Its operator can see why.",
    "instanceErrorClass": messages.OUT_OF_RESOURCES,
}


def node_name(name: str) -> str:
    """The autoscaler names an instance that has no Node by its id."""
    return name.removeprefix(_PLACEHOLDER)


@dataclass(frozen=True)
class NodeGroup:
    pool: ScaledPool
    applied: AppliedPool
    takes_orders: bool

    def description(self) -> Fields:
        """A pool that takes no orders shows as fixed, so that no pod is evicted for a refused one."""
        pool, size = self.pool, self.pool.entry.target_size
        least, most = (pool.min, pool.room) if self.takes_orders else (size, size)
        return {
            "id": pool.name,
            "minSize": least,
            "maxSize": most,
            "debug": f"pool {pool.name} of {pool.tenant}",
        }

    def has(self, name: str, labels: Mapping[str, str]) -> bool:
        """Says whether the autoscaler is to count this Node, or this instance, as one of the group's.

        A node that is leaving no longer counts. A new Node counts once it has its labels, which Talos and the
        rollout may write after it is Ready. Until then it is awaited, so its pods get no second node.
        """
        node, entry = node_name(name), self.pool.entry
        is_complete = node != name or node in self.pool.made or self.applied.labels.items() <= labels.items()
        return is_complete and (node in entry.nodes or node in entry.refused)

    def has_lost_its_node(self, name: str) -> bool:
        """Says whether this is an instance without a Node, although a run has seen it Ready."""
        node = node_name(name)
        return node != name and node in self.pool.made and node in self.pool.entry.nodes

    def instances(self, ids: ProviderIds) -> Iterator[Fields]:
        """The autoscaler only asks whether some Node has an id, so CloudStack's may all be the same."""
        entry = self.pool.entry
        for node in (*entry.nodes, *entry.leaving):
            state = messages.RUNNING if node in ids or node in self.pool.made else messages.CREATING
            status = {"instanceState": messages.DELETING if node in entry.leaving else state}
            yield {"id": ids.get(node, _PLACEHOLDER + node), "status": status}
        for node in entry.refused:
            yield {
                "id": _PLACEHOLDER + node,
                "status": {"instanceState": messages.CREATING, "errorInfo": _NO_ROOM},
            }

    def template(self) -> Fields:
        """Returns the Node that a new machine would have. The autoscaler adds the DaemonSets' pods."""
        pool, name = self.applied, f"{self.pool.tenant}-{self.pool.name}-template"
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        allocatable = _resources(
            pool.cpu * 1000 - _RESERVED_MILLICPU,
            pool.memory * _MEMORY_AFTER_THE_KERNEL - _RESERVED_MEMORY,
            (pool.disk - _SYSTEM_PARTITIONS) * _DISK_AFTER_EVICTION,
        )
        return {
            "metadata": {
                "name": name,
                "labels": [{"key": key, "value": value} for key, value in (labels | pool.labels).items()],
            },
            "spec": {"taints": pool.taints},
            "status": {
                "capacity": _resources(pool.cpu * 1000, pool.memory, pool.disk),
                "allocatable": allocatable,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }


def require_same_machine(name: str, provider_id: str, ids: ProviderIds) -> None:
    """Refuses a removal whose reason has passed. The autoscaler's list of instances is minutes old."""
    node = node_name(name)
    if ids.get(node, provider_id) != provider_id:
        change = "is another machine now" if name == node else "has joined the cluster meanwhile"
        raise InputError(f"Node {node} {change}, so it stays.")


def _resources(millicpu: int, memory: float, disk: float) -> list[Fields]:
    sizes = {"memory": memory, "ephemeral-storage": disk}
    amounts = {name: f"{max(int(size // MIB), 0)}Mi" for name, size in sizes.items()}
    amounts |= {"cpu": f"{millicpu}m", "pods": _PODS}
    return [{"key": name, "value": {"string": text}} for name, text in amounts.items()]
