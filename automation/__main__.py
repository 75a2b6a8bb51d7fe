from automation.cli import main

main(prog_name="tenantry")
