"""Pulumi's plugins take a site's credential and CA from the environment, so it must be that site's."""

import os

from tenantry.clients import secrets
from tenantry.clients.connections import certificates_in, system_bundle
from tenantry.fleet.errors import InputError
from tenantry.fleet.tenant import Tenant
from tenantry.sites.interface import Site


def check(tenant: Tenant[Site]) -> None:
    wanted = secrets.resolve_all(tenant.site.environment())
    wrong = [name for name, value in wanted.items() if os.environ.get(name, "") != value]
    if (ca := tenant.site.trusted_ca()) and not {*certificates_in(ca)} <= {*certificates_in(system_bundle())}:
        wrong.append("SSL_CERT_FILE")
    if wrong:
        raise InputError(
            f"The environment is not set for site {tenant.spec.site} (see {', '.join(wrong)}), so nothing "
            f'was changed. Run: eval "$(tenantry env {tenant.name})"'
        )
