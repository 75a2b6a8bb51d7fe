from tenantry.automation.cli.main import main

main(prog_name="tenantry")
