from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import click

from tenantry.automation import terminal
from tenantry.automation.cli import options
from tenantry.automation.cli.client_configs import write_client_config
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.fleet.errors import InputError
from tenantry.fleet.plan.cluster import LIFETIME
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import parse_seconds
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant


@click.command()
@options.tenant
@options.fleet
@click.option(
    "--user", metavar="NAME", help="For this one of `access.admins`, with a certificate that expires."
)
@click.option("--ttl", metavar="TIME", help="With --user: how long it lasts, up to 365d. Default: 8h.")
@click.option("--oidc", is_flag=True, help="With no secret in it: its user signs in by `access.oidc`.")
@options.out
@options.verbose
def kubeconfig(
    name: str | None, folder: Path, user: str | None, ttl: str | None, oidc: bool, out: Path | None
) -> None:
    """Without --user or --oidc, this prints the operator's kubeconfig.

    That one cannot be revoked, so do not give it to anyone else.
    """
    if (oidc and user is not None) or (ttl and user is None):
        raise InputError("Give either --oidc, or --user with or without --ttl.")
    if user is not None:
        write_client_config(partial(_user_kubeconfig, user, _parse_ttl(ttl or "8h")), folder, name, out)
    elif oidc:
        write_client_config(_oidc_kubeconfig, folder, name, out)
    else:
        write_client_config(lambda _, stored: stored.admin_credential("Kubeconfig"), folder, name, out)


def _parse_ttl(text: str) -> timedelta:
    try:
        if (lifetime := timedelta(seconds=parse_seconds(text))) <= LIFETIME:
            return lifetime
    except ValueError:
        pass
    raise InputError(
        f"--ttl {text!r} is not one number with its unit, such as 90m, 8h or 7d, of up to {LIFETIME.days}d."
    )


def _user_kubeconfig(
    user: str, lifetime: timedelta, tenant: Tenant[SiteSettings], stored: StoredStack
) -> str | None:
    """Issues a kubeconfig for one of the tenant's admins.

    The certificate names no group, so all its rights come from the user's role binding, and end with it.
    """
    admins = [admin.user for admin in tenant.settings.access.admins if admin.user]
    if user not in admins:
        raise InputError(f"{user!r} is not in `access.admins` of {tenant.name}; {suggestion('', admins)}")
    if not (stored.secrets and stored.endpoint):
        return None
    expires = datetime.now(UTC) + lifetime
    terminal.say(
        f"It expires at {expires:%Y-%m-%d %H:%M} UTC. Its rights come with the first `up` that has this name."
    )
    return stored.secrets.kubeconfig(tenant.name, stored.endpoint, user, [], expires)


def _oidc_kubeconfig(tenant: Tenant[SiteSettings], stored: StoredStack) -> str | None:
    """Issues a kubeconfig that holds no secret, whose user signs in at the identity provider."""
    if (oidc := tenant.settings.access.oidc) is None:
        raise InputError(f"{tenant.name} has no identity provider. Add `access.oidc` to its file.")
    return (
        stored.secrets.oidc_kubeconfig(tenant.name, stored.endpoint, oidc)
        if stored.secrets and stored.endpoint
        else None
    )
