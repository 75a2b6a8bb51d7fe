"""Makes the config that a new machine gets as user data. It is the one that the rollout would send."""

import asyncio

import pulumi

from tenantry.clients.talos.config import Generator
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.components import checks
from tenantry.components.addresses import AddressedPlan
from tenantry.components.secret_values import SecretValues
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import ClusterPlan, Machine
from tenantry.fleet.plan.machine_config import patches


def boot_config(
    plan: AddressedPlan, bundle: pulumi.Output[str], secret_values: SecretValues, node: str
) -> pulumi.Output[str]:
    if not checks.are_due():
        return pulumi.Output.secret("")

    def for_cluster(cluster: ClusterPlan) -> pulumi.Output[str]:
        machine = next(each for each in cluster.machines if each.name == node)
        both = pulumi.Output.all(bundle, secret_values.in_patches(patches(cluster, machine)))
        return both.apply(lambda values: asyncio.to_thread(_generate, cluster, machine, *values))

    return pulumi.Output.secret(plan.apply(for_cluster))


def _generate(cluster: ClusterPlan, machine: Machine, bundle: str, documents: list[str]) -> str:
    # It starts only after any rotation of the CAs has ended.
    generator = Generator(
        ClusterSecrets(bundle).settled(),
        cluster.tenant.name,
        cluster.endpoint,
        cluster.contract,
        str(cluster.tenant.settings.kubernetes),
    )
    try:
        return generator.machine_config(
            machine.name, documents, control_plane=machine.is_control_plane, platform=machine.platform
        )
    except TenantryError as error:
        raise pulumi.RunError(str(error)) from None
