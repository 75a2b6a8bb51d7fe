"""What each kind of site offers as COMPONENTS in the module components.sites.KIND."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import pulumi

from tenantry.components.checks import DependsOn
from tenantry.components.management import ManagementNamespace
from tenantry.components.talos_cluster import TalosCluster
from tenantry.sites.interface import SitePlan, module_for


class SiteComponents(Protocol):
    # When these exist, every machine of the plan runs Talos at its address.
    machines: DependsOn

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]: ...

    def faults(self) -> list[str]:
        """What the site itself knows to be wrong with the machines, for the readiness gate."""

    def details(self, node: str) -> Mapping[str, object]:
        """What the stack's outputs say of a node, beside its pool and address."""


# Takes the plan, the CA's fingerprint to record, what every write must wait for, and the parent.
Constructor = Callable[[Any, pulumi.Output[str], Sequence[pulumi.Resource], pulumi.Resource], SiteComponents]


def components_for(plan: SitePlan) -> Constructor:
    constructor: Constructor = module_for("components", plan.cluster.tenant.site.kind).COMPONENTS
    return constructor
