"""The `__main__.py` of the throwaway stack: a tenant's program, without the checks that wait or write."""

import json
import os

from tenantry.automation.engine.rebuild import widening
from tenantry.components import checks, program

if __name__ == "__main__":
    with program.plain_errors(), checks.skipped():
        tenant = widening.widened(program.load(), json.loads(os.environ[widening.POOLS_VARIABLE]))
        program.declare(program.plan(tenant, program.observe(tenant)))
