"""A static site's machines are there already, and it has no controllers."""

from collections.abc import Mapping, Sequence

import pulumi

from components.management import ManagementNamespace
from components.talos_cluster import TalosCluster
from fleet.sites import SitePlan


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
