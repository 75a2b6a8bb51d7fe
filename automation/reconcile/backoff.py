"""Works out when a failed run is tried again."""

import random

from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import RefusalError
from tenantry.sites import kind_named, kind_names

_FIRST_SECONDS = 10
# Refusals that end without anyone's help, on any kind of site. Each kind adds its own.
_TRANSIENT_CODES = {"no-answer", "connection-refused", "name-not-resolved"}
_PERMANENT_CODES = {"login-refused", "privilege-missing", "foreign-resource", "state-outdated"}


def is_permanent(error: Exception) -> bool:
    """Returns whether the error lasts until someone changes the files, the stack or the site."""
    if isinstance(error, RefusalError):
        transient = _TRANSIENT_CODES.union(*(kind_named(name).transient_codes for name in kind_names()))
        return not any(finding.code in transient for finding in error.findings)
    return isinstance(error, InputError) or getattr(error, "code", "") in _PERMANENT_CODES


def seconds(failures: int, longest: int, *, permanent: bool) -> float:
    """Returns the delay before a retry, with jitter, so that tenants which failed together spread out."""
    full = longest if permanent else min(longest, _FIRST_SECONDS * 2 ** min(failures - 1, 30))
    return full * random.uniform(0.75, 1)
