"""What the command's exit status means."""

from tenantry.fleet.errors import InputError

OK = 0
FAILED = 1
BAD_INPUT = 2
CHANGES_FOUND = 3


def of(error: Exception | None) -> int:
    if error is None:
        return OK
    return BAD_INPUT if isinstance(error, InputError) else FAILED
