"""The steps of the Pulumi program. Until `declare`, nothing is registered and nothing is written."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pulumi

from tenantry.clients import site_environment
from tenantry.clients.cluster_doctor import management_findings
from tenantry.clients.kubernetes.client import Kubernetes, management_kubeconfig
from tenantry.clients.site_records import refuse_new_tenant_with_clashes
from tenantry.clients.talos.patch_validation import validate_patches
from tenantry.components.tenant_cluster import TenantCluster
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import raise_for_failures
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.loading.digests import files_digest
from tenantry.fleet.loading.fleet import (
    DEFAULT_FOLDER,
    FOLDER_VARIABLE,
    ORIGIN_VARIABLE,
    VALIDATED_DIGEST_VARIABLE,
    Origin,
    load_fleet,
)
from tenantry.fleet.plan import prerequisites
from tenantry.fleet.run_variables import PLACEMENT_VARIABLE, ROTATE_VARIABLE
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext, SitePlan

# Tells Pulumi's Python host that the error has been shown already.
_EXIT_AFTER_REPORTING = 32


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except TenantryError as error:
        pulumi.log.error(str(error))
        sys.exit(_EXIT_AFTER_REPORTING)


def load() -> Tenant[SiteSettings]:
    folder = Path(os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER)
    name, origin = pulumi.get_stack(), Origin.decode(os.environ.get(ORIGIN_VARIABLE))
    if validated_digest := os.environ.get(VALIDATED_DIGEST_VARIABLE):
        alone = load_fleet(folder, origin, only=name).tenants.get(name)
        if alone and files_digest(alone) == validated_digest:
            return alone
    return load_fleet(folder, origin).tenant(name)


def observe(tenant: Tenant[SiteSettings]) -> Any:
    site_environment.check(tenant)
    refuse_new_tenant_with_clashes(tenant)
    return kind_of(tenant.site).observe(tenant, to_write=not pulumi.runtime.is_dry_run())


def plan(tenant: Tenant[SiteSettings], snapshot: Any) -> SitePlan:
    placement, rotates = os.environ.get(PLACEMENT_VARIABLE), bool(os.environ.get(ROTATE_VARIABLE))
    made = kind_of(tenant.site).plan(
        tenant, snapshot, PlanContext(placement=json.loads(placement or "{}"), rotates=rotates)
    )
    # The runner shows this itself.
    if placement is None and made.is_new and pulumi.runtime.is_dry_run():
        pulumi.log.info(prerequisites.as_script(tenant.name, kind_of(tenant.site).prerequisites(tenant)))
    return made


def declare(plan: SitePlan) -> None:
    _check_management_cluster(plan.cluster.tenant)
    validate_patches(plan.cluster)
    for warning in (*plan.cluster.tenant.clashes, *plan.warnings):
        pulumi.log.warn(str(warning))
    for name, value in TenantCluster(plan).outputs.items():
        pulumi.export(name, value)


def _check_management_cluster(tenant: Tenant[SiteSettings]) -> None:
    """A preview installs nothing there, and may be given less."""
    if not pulumi.runtime.is_dry_run() and (kubeconfig := management_kubeconfig(tenant)):
        with Kubernetes(kubeconfig) as management:
            raise_for_failures(
                tenant.name, management_findings(management, management_namespace(tenant.name))
            )
