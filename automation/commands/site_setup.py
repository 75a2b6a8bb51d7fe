from pathlib import Path

import click

from automation import options
from fleet.errors import InputError
from fleet.loading import load_fleet
from fleet.validation import suggestion


@click.command()
@options.fleet
@click.option("--site", metavar="NAME", help="The site, if the fleet has more than one.")
@options.verbose
def site_setup(folder: Path, site: str | None) -> None:
    """The commands make the shared roles and the least-privilege provisioner. Nothing is contacted."""
    sites = load_fleet(folder).sites
    name = site or (next(iter(sites)) if len(sites) == 1 else "")
    if name not in sites:
        raise InputError(f"Name one of the fleet's sites with --site; {suggestion(name, sites)}")
    click.echo(sites[name].setup_script(), nl=False)
