"""Pulumi's plugins take a site's credential and CA from the environment, so it must be that site's."""

import os

from clients import secrets
from clients.trust import certificates_in, system_bundle
from fleet.errors import InputError
from fleet.sites import Site
from fleet.tenant import Tenant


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
