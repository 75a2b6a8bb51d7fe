"""Pulumi's plugins take a site's credential and CA from the environment, so it must be that site's."""

import os

from tenantry.clients import secrets
from tenantry.clients.connections import certificates_in, system_bundle
from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def check(tenant: Tenant[SiteSettings], remedy: str) -> None:
    """Refuses any other environment, with the remedy."""
    credentials = kind_of(tenant.site).credentials(tenant.site)
    wanted = secrets.resolve_all(credentials.environment)
    wrong = [name for name, value in wanted.items() if os.environ.get(name, "") != value]
    if (ca := credentials.ca_file) and not {*certificates_in(ca)} <= {*certificates_in(system_bundle())}:
        wrong.append("SSL_CERT_FILE")
    if wrong:
        raise InputError(
            f"The environment is not set for site {tenant.spec.site} (see {', '.join(wrong)}), so nothing "
            f"was changed. {remedy}"
        )
