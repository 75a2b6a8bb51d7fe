"""Finds the nodes that a tenant's scaled pools have now. Every plan of a tenant starts from this."""

from collections.abc import Callable

from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.clients.scaling.store import NodeRecordStore
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def with_current_nodes(
    tenant: Tenant[SiteSettings], warn: Callable[[str], None], record: NodeRecord | None = None
) -> Tenant[SiteSettings]:
    """Reads the site, and the node record unless it is given. A tenant that is not live starts at `min`."""
    if not tenant.scaled_pools or tenant.current_nodes is not None:
        return tenant
    live = kind_of(tenant.site).tenant_inventory(tenant).tenants.get(tenant.name)
    if live is None:
        return tenant
    return tenant.with_nodes(record or _record_of(tenant, warn), live.machines)


def refuse_unseen_nodes(plan: ClusterPlan) -> None:
    """Refuses a plan that removes a scaled pool's machine only because the site did not list the tenant."""
    tenant = plan.tenant
    leaving = [each.machine.name for each in plan.leaving if each.machine.pool in tenant.scaled_pools]
    if leaving and tenant.current_nodes is None:
        raise TemporaryError(
            f"Site {tenant.spec.site} has {leaving[0]}, but left {tenant.name} out of its list of tenants, "
            f"so nothing was changed. Try again, or run: tenantry doctor {tenant.name}"
        )


def _record_of(tenant: Tenant[SiteSettings], warn: Callable[[str], None]) -> NodeRecord:
    management = tenant.fleet.management
    if not (management and tenant.has_ccm):
        return NodeRecord()
    try:
        with NodeRecordStore(kubeconfig_of(management)) as store:
            return store.get(tenant.name)
    except InputError:
        raise
    except TenantryError as error:  # a preview may lack the right to read it
        warn(f"The node record cannot be read, so each scaled pool keeps the machines that it has. {error}")
        return NodeRecord()
