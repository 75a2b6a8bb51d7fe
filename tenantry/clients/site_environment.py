"""Pulumi's plugins take a site's credential and CA from the environment, so it must be that site's."""

import os

from tenantry.clients import secrets
from tenantry.clients.connections import certificates_in, system_bundle
from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def check(tenant: Tenant[SiteSettings], remedy: str) -> None:
    """Refuses, with the remedy, any other environment, and one whose endpoint is down while another is up."""
    kind = kind_of(tenant.site)
    credentials = kind.tenant_credentials(tenant)
    wanted = secrets.resolve_all(
        {**credentials.environment, **kind.working_endpoint(tenant.site, os.environ)}
    )
    wrong = [name for name, value in wanted.items() if os.environ.get(name, "") != value]
    if (ca := credentials.ca_file) and not {*certificates_in(ca)} <= {*certificates_in(system_bundle())}:
        wrong.append("SSL_CERT_FILE")
    if wrong:
        raise InputError(
            f"The environment is not set for site {tenant.spec.site} (see {', '.join(wrong)}), so nothing "
            f"was changed. {remedy}"
        )


def every_secret(site: SiteSettings) -> list[SecretRef]:
    """Returns where the site's credentials are, with those of all its tenants that this process may hold."""
    credentials = kind_of(site).credentials(site)
    return [*credentials.secrets, *secrets.expand(credentials.of_tenants)]
