"""Defines the options that several commands share."""

from pathlib import Path

import click

from tenantry.clients import request_log
from tenantry.fleet.loading.fleet import DEFAULT_FOLDER, FOLDER_VARIABLE
from tenantry.fleet.schema.fleet_file import TIMEOUT_VARIABLE


def _log_requests(_context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        request_log.enable()


fleet = click.option(
    "--fleet",
    "folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    default=DEFAULT_FOLDER,
    envvar=FOLDER_VARIABLE,
    help=f"The folder with fleet.yaml. Default: {FOLDER_VARIABLE}, or ./{DEFAULT_FOLDER}.",
)
tenants = click.argument("names", nargs=-1, metavar="[TENANT]...")
tenant = click.argument("name", required=False, metavar="[TENANT]")
site = click.option("--site", metavar="NAME", help="The site, if the fleet has more than one.")
json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Answer any prompt with yes.")
refresh = click.option(
    "--refresh", is_flag=True, help="First read what is live, to find changes made by hand."
)
parallel = click.option(
    "--parallel",
    type=click.IntRange(1),
    default=4,
    show_default=True,
    help="How many tenants to work on at once.",
)
verbose = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=_log_requests,
    help="Log requests, redacted.",
)
out = click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Write a file that only you can read."
)
timeout = click.option(
    "--timeout",
    metavar="TIME",
    envvar=TIMEOUT_VARIABLE,
    help="How long a tenant may take to get ready, such as 90s. Default: readyTimeout in fleet.yaml.",
)
