import re
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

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

_VIP = "vip"
_ADDRESS = re.compile(r"[0-9.]+")


@click.command()
@options.tenant
@options.fleet
@click.option(
    "--user",
    metavar="NAME",
    help="For this one of `access.admins` or `access.viewers`, with a certificate that expires.",
)
@click.option("--ttl", metavar="TIME", help="With --user: how long it lasts, up to 365d. Default: 8h.")
@click.option("--oidc", is_flag=True, help="With no secret in it: its user signs in by `access.oidc`.")
@click.option(
    "--endpoint",
    metavar="NAME",
    help="One of `endpointNames`, or `vip`. Default: the first DNS name with --user or --oidc, else the VIP.",
)
@options.out
@options.verbose
def kubeconfig(
    name: str | None,
    folder: Path,
    user: str | None,
    ttl: str | None,
    oidc: bool,
    endpoint: str | None,
    out: Path | None,
) -> None:
    """Without --user or --oidc, this prints the operator's kubeconfig.

    Only `rotate --ca` revokes that one, so do not give it to anyone else.
    """
    if (oidc and user is not None) or (ttl and user is None):
        raise InputError("Give either --oidc, or --user with or without --ttl.")
    if user is not None:
        issue = partial(_user_kubeconfig, user, _parse_ttl(ttl or "8h"), endpoint)
    else:
        issue = partial(_oidc_kubeconfig if oidc else _operators_kubeconfig, endpoint)
    write_client_config(issue, folder, name, out)


def _parse_ttl(text: str) -> timedelta:
    try:
        if (lifetime := timedelta(seconds=parse_seconds(text))) <= LIFETIME:
            return lifetime
    except ValueError:
        pass
    raise InputError(
        f"--ttl {text!r} is not one number with its unit, such as 90m, 8h or 7d, of up to {LIFETIME.days}d."
    )


def _server(tenant: Tenant[SiteSettings], stored: StoredStack, endpoint: str | None) -> str:
    """Returns the URL of the cluster's API under the name that was asked for, or its first DNS name."""
    names, at_the_vip = tenant.endpoint_names, urlsplit(stored.endpoint)
    if endpoint is None:
        endpoint = next((each for each in names if not _ADDRESS.fullmatch(each)), _VIP)
    if endpoint.lower() in names:
        return at_the_vip._replace(netloc=f"{endpoint.lower()}:{at_the_vip.port}").geturl()
    if endpoint in (_VIP, at_the_vip.hostname):
        return stored.endpoint
    raise InputError(
        f"{endpoint!r} is not in `endpointNames` of {tenant.name}, so the API's certificate lacks it; "
        f"{suggestion(endpoint, [*names, _VIP])}"
    )


def _say_what_it_needs(server: str, stored: StoredStack) -> None:
    if server != stored.endpoint:
        host, vip = urlsplit(server).hostname, urlsplit(stored.endpoint).hostname
        terminal.say(
            f"It dials {host}, which must lead to {vip}, and is in the API's certificate from the first "
            f"`up` that has it. To dial {vip} itself, add --endpoint {_VIP}."
        )


def _operators_kubeconfig(
    endpoint: str | None, tenant: Tenant[SiteSettings], stored: StoredStack
) -> str | None:
    """Returns the stored kubeconfig. It dials the VIP unless asked not to, so that it works without DNS."""
    if (content := stored.admin_credential("Kubeconfig")) is None:
        return None
    _say_what_it_needs(server := _server(tenant, stored, endpoint or _VIP), stored)
    return content.replace(f"server: {stored.endpoint}\n", f"server: {server}\n")


def _user_kubeconfig(
    user: str, lifetime: timedelta, endpoint: str | None, tenant: Tenant[SiteSettings], stored: StoredStack
) -> str | None:
    """Issues a kubeconfig for one of the tenant's admins or viewers.

    The certificate names no group, so all its rights come from the user's role binding, and end with it.
    """
    if user not in (users := tenant.settings.access.users):
        raise InputError(
            f"{user!r} is not in `access.admins` or `access.viewers` of {tenant.name}; "
            f"{suggestion('', users)}"
        )
    if not (stored.secrets and stored.endpoint):
        return None
    _say_what_it_needs(server := _server(tenant, stored, endpoint), stored)
    expires = datetime.now(UTC) + lifetime
    terminal.say(
        f"It expires at {expires:%Y-%m-%d %H:%M} UTC. Its rights come with the first `up` that has this name."
    )
    return stored.secrets.kubeconfig(tenant.name, server, user, [], expires)


def _oidc_kubeconfig(endpoint: str | None, tenant: Tenant[SiteSettings], stored: StoredStack) -> str | None:
    """Issues a kubeconfig that holds no secret, whose user signs in at the identity provider."""
    if (oidc := tenant.settings.access.oidc) is None:
        raise InputError(f"{tenant.name} has no identity provider. Add `access.oidc` to its file.")
    if not (stored.secrets and stored.endpoint):
        return None
    _say_what_it_needs(server := _server(tenant, stored, endpoint), stored)
    return stored.secrets.oidc_kubeconfig(tenant.name, server, oidc)
