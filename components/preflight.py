"""The checks that come before a cluster's first resource is declared. None of them writes."""

import pulumi

from tenantry.clients import site_environment
from tenantry.clients.cluster_doctor import management_findings
from tenantry.clients.kubernetes.client import Kubernetes, management_kubeconfig
from tenantry.clients.scaling.current import refuse_unseen_nodes
from tenantry.clients.site_records import refuse_new_tenant_with_clashes
from tenantry.clients.talos.patch_validation import validate_patches
from tenantry.components import checks
from tenantry.fleet.checks import secret_warnings
from tenantry.fleet.checks.node_warnings import node_warnings
from tenantry.fleet.findings import raise_for_failures
from tenantry.fleet.plan.hosted import refusals
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.plans import SitePlan


def observe(tenant: Tenant[SiteSettings], environment_remedy: str) -> object:
    """Returns a snapshot of the site. The remedy is for an environment that is not set for that site."""
    site_environment.check(tenant, environment_remedy)
    refuse_new_tenant_with_clashes(tenant)
    return kind_of(tenant.site).observe(tenant, to_write=checks.are_due())


def check_plan(plan: SitePlan) -> None:
    """Refuses a plan that the management cluster or Talos would refuse later, and shows its warnings."""
    tenant = plan.cluster.tenant
    refuse_unseen_nodes(plan.cluster)
    refusals.refuse_switch_on_site(plan.cluster)
    refusals.refuse_other_address(plan.cluster)
    # A preview installs nothing in the management cluster, and may be given fewer rights there.
    if checks.are_due() and (kubeconfig := management_kubeconfig(tenant)):
        with Kubernetes(kubeconfig) as management:
            raise_for_failures(tenant.name, management_findings(management, tenant))
    unchecked = validate_patches(plan.cluster)
    of_secrets = (
        *secret_warnings.of_defaults(tenant.fleet_document),
        *secret_warnings.of_tenant_file(tenant.document),
    )
    for warning in (*tenant.clashes, *node_warnings(tenant), *of_secrets, *unchecked, *plan.warnings):
        pulumi.log.warn(str(warning))
