"""When a run that failed is tried again."""

import random

from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import RefusalError

_FIRST_SECONDS = 10
# Refusals that end without anyone's help.
_PASSING = {"host-offline", "no-quorum", "no-answer", "connection-refused", "name-not-resolved"}


def is_permanent(error: Exception) -> bool:
    """It takes a change, to the files or by an admin."""
    if isinstance(error, RefusalError):
        return not any(finding.code in _PASSING for finding in error.findings)
    return isinstance(error, InputError) or getattr(error, "code", "") in (
        "login-refused",
        "privilege-missing",
    )


def seconds(failures: int, longest: int, *, permanent: bool) -> float:
    """With jitter, so that tenants which failed together do not return together."""
    full = longest if permanent else min(longest, _FIRST_SECONDS * 2 ** min(failures - 1, 30))
    return full * random.uniform(0.75, 1)
