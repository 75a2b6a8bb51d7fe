"""One node, as the rollout is told of it."""

from typing import Self

from fleet.cluster import ClusterPlan, Machine
from fleet.machine_config import patches
from provider.resource import Part


class NodeSpec(Part):
    address: str
    identity: str
    control_plane: bool
    platform: str
    kubernetes: str
    under_ccm: bool
    taints: list[dict[str, str]]
    patches: list[str]

    @classmethod
    def of(cls, cluster: ClusterPlan, machine: Machine) -> Self:
        return cls(
            address=str(machine.address),
            identity=machine.identity,
            control_plane=machine.is_control_plane,
            platform=machine.platform,
            kubernetes=str(cluster.tenant.settings.kubernetes),
            under_ccm=machine.under_ccm,
            taints=[taint.model_dump() for taint in cluster.tenant.pools[machine.pool].taints],
            patches=patches(cluster, machine),
        )
