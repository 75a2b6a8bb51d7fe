"""Works out when a failed run is tried again."""

import random

from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import RefusalError

_FIRST_SECONDS = 10
# Refusals that end without anyone's help.
_TRANSIENT_CODES = {"host-offline", "no-quorum", "no-answer", "connection-refused", "name-not-resolved"}


def is_permanent(error: Exception) -> bool:
    """Returns whether the error lasts until someone changes the files or the site."""
    if isinstance(error, RefusalError):
        return not any(finding.code in _TRANSIENT_CODES for finding in error.findings)
    return isinstance(error, InputError) or getattr(error, "code", "") in (
        "login-refused",
        "privilege-missing",
    )


def seconds(failures: int, longest: int, *, permanent: bool) -> float:
    """Returns the delay before a retry, with jitter, so that tenants which failed together spread out."""
    full = longest if permanent else min(longest, _FIRST_SECONDS * 2 ** min(failures - 1, 30))
    return full * random.uniform(0.75, 1)
