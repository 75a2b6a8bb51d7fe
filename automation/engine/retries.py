"""Starts a run again if it failed only on something that passes, such as a lock's timeout.

Each attempt is a whole run: it waits for the site's tasks, plans afresh, and picks up what the last one left.
"""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from tenantry.automation.engine.events import Recorder
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of

T = TypeVar("T")

_RETRIES = 2


def is_transient(tenant: Tenant[SiteSettings], errors: Sequence[str]) -> bool:
    """Says whether the tenant's kind of site expects every one of a run's errors to pass."""
    patterns = kind_of(tenant.site).transient_failures
    return bool(errors) and all(any(re.search(each, error) for each in patterns) for error in errors)


def retrying(tenant: Tenant[SiteSettings], recorder: Recorder, attempt: Callable[[], T]) -> T:
    for _ in range(_RETRIES):
        warned = len(recorder.warnings)
        try:
            return attempt()
        except TenantryError:
            if not is_transient(tenant, recorder.errors):
                raise
        recorder.note(f"starting again, after: {recorder.errors[0]}")
        # The next attempt repeats the warnings that still hold.
        del recorder.warnings[warned:]
        recorder.errors.clear()
    return attempt()
