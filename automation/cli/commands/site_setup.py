from pathlib import Path

import click

from tenantry.automation import terminal
from tenantry.automation.cli import options
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan import prerequisites
from tenantry.sites import kind_of


@click.command()
@options.tenants
@options.fleet
@options.site
@options.verbose
def site_setup(names: tuple[str, ...], folder: Path, site: str | None) -> None:
    """Without a tenant's name, this prints the site's roles and provisioner, which are made once.

    With a name, it prints that tenant's storage, network and routes. Nothing is contacted.
    """
    if names and site:
        raise InputError("Name either tenants or a --site: a tenant's file says which site it is on.")
    fleet = load_fleet(folder)
    tenants = list(map(fleet.tenant, names))
    # An operator acts on the list by hand, so it must not name a neighbour's network.
    if clashes := [finding for tenant in tenants for finding in tenant.clashes]:
        raise FileError(clashes)
    scripts = [prerequisites.as_script(each.name, prerequisites_of(each)) for each in tenants]
    if not scripts:
        settings = fleet.sites[fleet.site_name(site)]
        scripts = [kind_of(settings).setup_script(settings).rstrip()]
    terminal.show("\n\n".join(scripts))
