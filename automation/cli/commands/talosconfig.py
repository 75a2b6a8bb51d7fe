from pathlib import Path

import click

from tenantry.automation.cli import options
from tenantry.automation.cli.client_configs import write_client_config
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant


@click.command()
@options.tenant
@options.fleet
@options.out
@options.verbose
def talosconfig(name: str | None, folder: Path, out: Path | None) -> None:
    write_client_config(_admins, folder, name, out)


def _admins(tenant: Tenant[SiteSettings], stored: StoredStack) -> str | None:
    if stored.is_hosted and stored.is_bootstrapped and not stored.node_specs:
        raise TenantryError(
            f"{tenant.name} has no Talos machine: it is hosted, and has no workers. Add a pool."
        )
    return stored.admin_credential("Talosconfig")
