"""The Pulumi half of a kind of site: what `SiteKind.declare` is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pulumi

from tenantry.components.addresses import GivenAddresses
from tenantry.components.checks import DependsOn
from tenantry.components.component import Component
from tenantry.components.management import ManagementNamespace
from tenantry.components.talos_cluster import TalosCluster


@dataclass(frozen=True)
class SiteComponentsArgs:
    parent: Component
    # Every write to the site must wait for these, since they refuse a wrong state or a harmful edit.
    guards: Sequence[pulumi.Resource]
    # Of the cluster's first CA, for the site's record of the tenant.
    ca_fingerprint: pulumi.Output[str]
    # For that record too. The state has it already.
    serial: pulumi.Input[int]
    # For that record too: the fingerprint of the newest CA, or nothing if the first was never replaced.
    current_ca: pulumi.Input[str] = ""
    # The address of a hosted control plane, for the site's firewall. A preview does not know a new tenant's.
    hosted_address: pulumi.Input[str] | None = None


class SiteComponents:
    """A tenant's resources on its site. As it stands, it suits a site that makes none."""

    def __init__(self, machines: DependsOn) -> None:
        # When these exist, every machine of the plan runs Talos at its address.
        self.machines = machines
        # On a site that chooses them.
        self.addresses: GivenAddresses | None = None
        # The address of each listener, by its key, on a site that makes load balancers.
        self.listener_addresses: Mapping[str, pulumi.Output[str]] = {}

    def declare_machines(self, boot_config: Callable[[str], pulumi.Output[str]]) -> DependsOn:
        """Declares the machines that take user data, and returns what the rollout must wait for.

        `boot_config` takes a new node's name, and gives its config as a secret. In a preview that is empty.
        """
        return self.machines

    def after_rollout(self, cluster: TalosCluster) -> list[pulumi.CustomResource]:
        """Declares what must wait until every node has joined, and returns it for the readiness gate."""
        return []

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]:
        """Declares the cloud controllers, and returns what the readiness gate must wait for."""
        return []

    def problems(self) -> list[str]:
        """Asks the site what is wrong with the machines, for the readiness gate."""
        return []

    def details(self, node: str) -> Mapping[str, object]:
        """Returns what the outputs say of a node, beside its pool and address."""
        return {}
