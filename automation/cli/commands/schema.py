import click

from tenantry.automation import terminal
from tenantry.fleet.loading import json_schema

_SCHEMAS = {
    "tenant": json_schema.tenant_file_schema,
    "profile": json_schema.profile_schema,
    "fleet": json_schema.fleet_file_schema,
}


@click.command()
@click.argument("file", type=click.Choice(list(_SCHEMAS)), default="tenant")
def schema(file: str) -> None:
    """This prints the schema of a tenant file, unless you ask for that of a profile or of fleet.yaml."""
    terminal.show_json(_SCHEMAS[file]())
