"""Pulumi's plugins take a site's credential and CA from the environment, so it must be that site's."""

import os

from clients import secrets
from clients.trust import certificates_in, system_bundle
from fleet.errors import InputError
from fleet.sites import Site
from fleet.tenant import Tenant
from fleet.values import SecretRef


def site_variables(site: Site) -> dict[str, str]:
    """An empty value stands for a variable that must not be set."""
    return {
        name: secrets.resolve(value, name) if isinstance(value, SecretRef) else value or ""
        for name, value in site.environment().items()
    }


def check(tenant: Tenant[Site]) -> None:
    wrong = [name for name, value in site_variables(tenant.site).items() if os.environ.get(name, "") != value]
    if (ca := tenant.site.trusted_ca()) and not {*certificates_in(ca)} <= {*certificates_in(system_bundle())}:
        wrong.append("SSL_CERT_FILE")
    if wrong:
        raise InputError(
            f"The environment is not set for site {tenant.spec.site} (see {', '.join(wrong)}), so nothing "
            f'was changed. Run: eval "$(tenantry env {tenant.name})"'
        )
