"""The errors that a user is shown. Each names a place and a remedy, and never holds a secret."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenantry.fleet.findings import Finding


class TenantryError(Exception):
    """An operation or a check failed."""

    # The code under which `doctor` reports the error.
    code = "error"


class InputError(TenantryError):
    """The files, arguments or environment are wrong."""

    code = "bad-input"


class FileError(InputError):
    """One or more of the fleet's files are invalid."""

    def __init__(self, findings: Iterable["Finding"]) -> None:
        self.findings = sorted(set(findings))
        super().__init__("\n".join(map(str, self.findings)))


def bullet_list(heading: str, items: Iterable[str]) -> str:
    """Formats a heading, with one indented line for each item."""
    return "\n".join([heading, *(f"  - {item}" for item in items)])
