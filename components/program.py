"""The steps of the program behind each tenant's stack. Until `declare`, nothing is registered or written.

The `__main__.py` in users' repositories calls these functions, so their names and order stay. This is the
one module of the components that reads Tenantry's own variables.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pulumi
from pulumi.runtime.config import get_config_env

from tenantry.clients import stack_settings
from tenantry.clients.hosted.endpoint import with_hosted_address
from tenantry.clients.scaling.current import with_current_nodes
from tenantry.components import preflight
from tenantry.components.planned_cluster import PlannedCluster
from tenantry.components.run_options import RunOptions
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.digests import files_digest
from tenantry.fleet.loading.fleet import (
    DEFAULT_FOLDER,
    FOLDER_VARIABLE,
    ORIGIN_VARIABLE,
    VALIDATED_DIGEST_VARIABLE,
    Origin,
    load_fleet,
)
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan import prerequisites
from tenantry.fleet.run_variables import (
    EXCUSED_VARIABLE,
    IN_FORCE_VARIABLE,
    NODES_VARIABLE,
    PLACEMENT_VARIABLE,
    ROTATE_CA_VARIABLE,
    ROTATE_VARIABLE,
)
from tenantry.fleet.scaling import current
from tenantry.fleet.schema.backups import RESTORE_FORCE_VARIABLE, RESTORE_ID_VARIABLE, RESTORE_VARIABLE
from tenantry.fleet.schema.fleet_file import TIMEOUT_VARIABLE
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.fleet.windows.in_force import InForce
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext, SitePlan

# Tells Pulumi's Python host that the error has been shown already.
_EXIT_AFTER_REPORTING = 32


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the program on an error of Tenantry's with its message alone, and no traceback."""
    try:
        yield
    except TenantryError as error:
        pulumi.log.error(str(error))
        sys.exit(_EXIT_AFTER_REPORTING)


def load() -> Tenant[SiteSettings]:
    """Reads the fleet, and returns the tenant that the stack is named after."""
    tenant, held = _load_files(), _held_settings()
    tenant = held.applied_to(tenant) if held else tenant
    if given := os.environ.get(NODES_VARIABLE):
        return replace(tenant, current_nodes=current.decode(given))
    return with_current_nodes(tenant, pulumi.log.warn)


def observe(tenant: Tenant[SiteSettings]) -> object:
    """Takes one read-only snapshot of the tenant's site."""
    return preflight.observe(tenant, environment_remedy=f'Run: eval "$(tenantry env {tenant.name})"')


def plan(tenant: Tenant[SiteSettings], snapshot: object) -> SitePlan:
    """Decides everything that the tenant consists of."""
    kind, placement = kind_of(tenant.site), os.environ.get(PLACEMENT_VARIABLE)
    context = PlanContext(
        placement=json.loads(placement or "{}"),
        rotates=bool(os.environ.get(ROTATE_VARIABLE)),
        purpose="restore" if os.environ.get(RESTORE_VARIABLE) else "apply",
        defers_replacements=bool(os.environ.get(IN_FORCE_VARIABLE)),
    )
    made = with_hosted_address(kind.plan(tenant, snapshot, context))
    # The runner, which always gives a placement, shows this itself.
    if placement is None and made.is_new and pulumi.runtime.is_dry_run():
        pulumi.log.info(prerequisites.as_script(tenant.name, prerequisites_of(tenant)))
    return made


def declare(plan: SitePlan, *, is_in_force: bool = True) -> PlannedCluster:
    """Declares the cluster and exports the stack's outputs. The result has `TenantCluster`'s outputs.

    `is_in_force` is False for a run that only reads what exists, and so puts no settings in force.
    """
    tenant, run, in_force = plan.cluster.tenant, _run_options(), _held_settings()
    if in_force:
        run = replace(run, defers_reboots=not run.restore_from)
    elif is_in_force and tenant.fleet.runner.policy_for(tenant.name).windows:
        in_force = InForce.of(tenant)
    cluster = PlannedCluster(plan, replace(run, in_force=in_force.encode() if in_force else ""))
    for name, value in cluster.stack_outputs().items():
        pulumi.export(name, value)
    return cluster


def _load_files() -> Tenant[SiteSettings]:
    folder = Path(os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER)
    name, origin = pulumi.get_stack(), Origin.decode(os.environ.get(ORIGIN_VARIABLE))
    _warn_of_stack_configuration(folder, name)
    # If the runner has checked these very files against the other tenants', those need not be read.
    if validated_digest := os.environ.get(VALIDATED_DIGEST_VARIABLE):
        alone = load_fleet(folder, origin, only=name).tenants.get(name)
        if alone and files_digest(alone) == validated_digest:
            return alone
    fleet = load_fleet(folder, origin)
    # The runner sets the provider itself, and its throwaway stacks have none.
    if PLACEMENT_VARIABLE not in os.environ:
        stack_settings.require_fleets_provider(fleet.file.state, Path(), name)
    return fleet.tenant(name)


def _held_settings() -> InForce | None:
    """Returns what the runner puts in place of the files' settings, if the run is outside a window."""
    path = os.environ.get(IN_FORCE_VARIABLE)
    return InForce.decode(Path(path).read_text()) if path else None


def _run_options() -> RunOptions:
    timeout, backup = os.environ.get(TIMEOUT_VARIABLE), os.environ.get(RESTORE_VARIABLE, "").strip()
    rotate_ca = os.environ.get(ROTATE_CA_VARIABLE, "").strip()
    if not backup:
        excused = tuple(filter(None, os.environ.get(EXCUSED_VARIABLE, "").split(",")))
        return RunOptions(timeout, rotate_ca=rotate_ca, excused=excused)
    force, restore_id = os.environ.get(RESTORE_FORCE_VARIABLE, ""), os.environ.get(RESTORE_ID_VARIABLE, "")
    if force.lower() not in ("", "0", "false", "1", "true"):
        raise InputError(f"{RESTORE_FORCE_VARIABLE} is {force!r}. Set it to 1, or unset it.")
    if not restore_id:
        pulumi.log.info(
            f"{RESTORE_VARIABLE} has no effect once this stack has restored {backup}. To restore it another "
            f"time, set {RESTORE_ID_VARIABLE} to a new value."
        )
    return RunOptions(timeout, backup, restore_id.strip(), force.lower() in ("1", "true"), rotate_ca)


def _warn_of_stack_configuration(folder: Path, tenant: str) -> None:
    # The engine itself acts on the keys of its own namespace.
    if keys := sorted(key for key in get_config_env() if not key.startswith("pulumi:")):
        pulumi.log.warn(
            f"Tenantry reads no stack configuration, so it ignores {', '.join(keys)}. Its settings are in "
            f"{folder / 'fleet.yaml'} and {folder / 'tenants' / tenant}.yaml. Unless code of your own reads "
            "a key, remove it with `pulumi config rm KEY`."
        )
