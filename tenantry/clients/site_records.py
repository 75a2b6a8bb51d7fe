"""Checks that need the site's record of a tenant, whatever the kind of site."""

from tenantry.fleet.errors import FileError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def refuse_new_tenant_with_clashes(tenant: Tenant[SiteSettings]) -> None:
    """Lets a live tenant go on despite a clash, or anyone could stop it by copying its id."""
    if tenant.clashes and kind_of(tenant.site).record(tenant, to_write=False) is None:
        raise FileError(tenant.clashes)
