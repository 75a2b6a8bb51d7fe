"""The exit codes of the `tenantry` command."""

from tenantry.fleet.errors import InputError

OK = 0
FAILED = 1
BAD_INPUT = 2
CHANGES_FOUND = 3


def of(error: Exception | None) -> int:
    """Returns the exit code for an error, or OK if there is none."""
    if error is None:
        return OK
    return BAD_INPUT if isinstance(error, InputError) else FAILED
