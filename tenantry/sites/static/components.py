"""A static site's machines are there already, and it has no controllers."""

from collections.abc import Mapping, Sequence

import pulumi

from tenantry.components.management import ManagementNamespace
from tenantry.components.talos_cluster import TalosCluster
from tenantry.sites.interface import SitePlan


class StaticComponents:
    def __init__(
        self,
        plan: SitePlan,
        fingerprint: pulumi.Output[str],
        after: Sequence[pulumi.Resource],
        parent: pulumi.Resource,
    ) -> None:
        self.machines = after

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]:
        return []

    def faults(self) -> list[str]:
        return []

    def details(self, node: str) -> Mapping[str, object]:
        return {}


COMPONENTS = StaticComponents
