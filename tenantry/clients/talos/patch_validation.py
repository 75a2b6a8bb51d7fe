"""Checks users' patches before any VM is made. Only talosctl can judge one, so it gets throwaway secrets."""

from bisect import bisect_left

from tenantry.clients.talos.config import ConfigError, Generator, new_secrets
from tenantry.fleet.document import Document
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Location
from tenantry.fleet.plan.cluster import ClusterPlan, Machine
from tenantry.fleet.plan.machine_config import patches
from tenantry.fleet.schema.tenant_file import location_of

_TRIED_IN_TURN = 10


def validate_patches(cluster: ClusterPlan) -> None:
    """Raises a FileError that points at a patch which Talos refuses."""
    samples = {
        machine.pool: machine for machine in cluster.machines if _patch_locations(cluster, machine.pool)
    }
    if not samples:
        return
    tenant, secrets = cluster.tenant, new_secrets(cluster.contract)
    generator = Generator(
        secrets, tenant.name, cluster.endpoint, cluster.contract, str(tenant.settings.kubernetes)
    )
    for pool, machine in samples.items():
        documents, locations = patches(cluster, machine), _patch_locations(cluster, pool)
        if reason := _validation_error(generator, machine, documents):
            file, location = locations[
                -1 - _patches_after_culprit(generator, machine, documents, len(locations))
            ]
            raise FileError([file.finding(location, f"Talos refuses this patch: {reason}")])


def _patches_after_culprit(generator: Generator, machine: Machine, documents: list[str], count: int) -> int:
    """Counts the patches after the one at fault. The `count` patches that users wrote come last.

    The culprit is the one without which, and those after it, the rest is accepted. A patch may be valid only
    with a later one, so the last few are left out one by one, and only a longer list is halved.
    """

    def is_accepted_without(last: int) -> bool:
        return not _validation_error(generator, machine, documents[:-last])

    for last in range(1, min(count, _TRIED_IN_TURN)):
        if is_accepted_without(last):
            return last - 1
    return bisect_left(range(count), True, lo=min(count, _TRIED_IN_TURN), key=is_accepted_without) - 1


def _patch_locations(cluster: ClusterPlan, pool: str) -> list[tuple[Document, Location]]:
    """Returns where each patch for this pool is written, in the order of applying."""
    tenant = cluster.tenant
    lists = [
        (tenant.fleet_document, ("defaults",), tenant.fleet.defaults.patches),
        (tenant.document, (), tenant.spec.patches),
        (tenant.document, location_of(pool), tenant.pools[pool].patches),
    ]
    return [(file, (*at, "patches", index)) for file, at, listed in lists for index in range(len(listed))]


def _validation_error(generator: Generator, machine: Machine, documents: list[str]) -> str | None:
    try:
        generator.machine_config(
            machine.name, documents, control_plane=machine.is_control_plane, platform=machine.platform
        )
    except ConfigError as error:
        return error.reason
    return None
