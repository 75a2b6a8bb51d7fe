"""Runs the command line as `python -m tenantry.automation`."""

from tenantry.automation.cli.main import main

main(prog_name="tenantry")
