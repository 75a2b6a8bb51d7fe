"""The `__main__.py` of the throwaway stack: a tenant's program, without the checks that wait or write."""

import json
import os

from tenantry.automation.engine.rebuild import widening
from tenantry.clients.hosted.endpoint import with_hosted_address
from tenantry.components import checks, program
from tenantry.fleet.run_variables import PLACEMENT_VARIABLE
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext

if __name__ == "__main__":
    with program.plain_errors(), checks.skipped():
        tenant = widening.widened(program.load(), json.loads(os.environ[widening.POOLS_VARIABLE]))
        context = PlanContext(placement=json.loads(os.environ[PLACEMENT_VARIABLE]), purpose="recover")
        plan = kind_of(tenant.site).plan(tenant, program.observe(tenant), context)
        program.declare(with_hosted_address(plan), is_in_force=False)
