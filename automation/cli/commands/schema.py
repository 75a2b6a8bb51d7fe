import click

from tenantry.automation import terminal
from tenantry.fleet.loading import json_schema


@click.command()
@click.argument("file", type=click.Choice(["tenant", "fleet"]), default="tenant")
def schema(file: str) -> None:
    """This prints the schema of a tenant file, unless you ask for that of fleet.yaml."""
    terminal.show_json(
        json_schema.fleet_file_schema() if file == "fleet" else json_schema.tenant_file_schema()
    )
