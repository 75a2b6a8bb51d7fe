"""The steps of the Pulumi program. Until `declare`, nothing is registered and nothing is written."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pulumi

from clients import environment
from clients.diagnosing import management_findings
from clients.kubernetes import Kubernetes, management_kubeconfig
from clients.patch_trial import try_patches
from clients.sites import client_for, refuse_clashing_newcomer
from components.tenant_cluster import TenantCluster
from fleet import supplies
from fleet.errors import TenantryError
from fleet.findings import refuse
from fleet.loading import (
    DEFAULT_FOLDER,
    FOLDER_VARIABLE,
    ORIGIN_VARIABLE,
    UNRIVALLED_VARIABLE,
    Origin,
    load_fleet,
)
from fleet.proposals import digest_of_the_files
from fleet.readiness import management_namespace
from fleet.sites import PLACEMENT_VARIABLE, ROTATE_VARIABLE, Earlier, Site, SitePlan
from fleet.tenant import Tenant

# Tells Pulumi's Python host that the error has been shown already.
_EXIT_AFTER_REPORTING = 32


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except TenantryError as error:
        pulumi.log.error(str(error))
        sys.exit(_EXIT_AFTER_REPORTING)


def load() -> Tenant[Site]:
    folder = Path(os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER)
    name, origin = pulumi.get_stack(), Origin.decode(os.environ.get(ORIGIN_VARIABLE))
    if unrivalled := os.environ.get(UNRIVALLED_VARIABLE):
        alone = load_fleet(folder, origin, only=name).tenants.get(name)
        if alone and digest_of_the_files(alone) == unrivalled:
            return alone
    return load_fleet(folder, origin).tenant(name)


def observe(tenant: Tenant[Site]) -> Any:
    environment.check(tenant)
    refuse_clashing_newcomer(tenant)
    return client_for(tenant.site).observe(tenant, to_write=not pulumi.runtime.is_dry_run())


def plan(tenant: Tenant[Site], snapshot: Any) -> SitePlan:
    placement, rotates = os.environ.get(PLACEMENT_VARIABLE), bool(os.environ.get(ROTATE_VARIABLE))
    made = tenant.site.plan(tenant, snapshot, Earlier(hosts=json.loads(placement or "{}"), rotates=rotates))
    # The runner shows this itself.
    if placement is None and made.is_new and pulumi.runtime.is_dry_run():
        pulumi.log.info(supplies.as_script(tenant.name, tenant.site.supplies(tenant)))
    return made


def declare(plan: SitePlan) -> None:
    _check_management_cluster(plan.cluster.tenant)
    try_patches(plan.cluster)
    for warning in (*plan.cluster.tenant.clashes, *plan.warnings):
        pulumi.log.warn(str(warning))
    for name, value in TenantCluster(plan).outputs.items():
        pulumi.export(name, value)


def _check_management_cluster(tenant: Tenant[Site]) -> None:
    """A preview installs nothing there, and may be given less."""
    if not pulumi.runtime.is_dry_run() and (kubeconfig := management_kubeconfig(tenant)):
        with Kubernetes(kubeconfig) as management:
            refuse(tenant.name, management_findings(management, management_namespace(tenant.name)))
