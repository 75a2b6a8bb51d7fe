from tenantry.components import program

with program.plain_errors():
    tenant = program.load()
    snapshot = program.observe(tenant)
    plan = program.plan(tenant, snapshot)
    program.declare(plan)
