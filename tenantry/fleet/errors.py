"""The errors that a user is shown. Each names a place and a remedy, and never holds a secret."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


class TenantryError(Exception):
    """An operation or a check failed."""

    # What `doctor` calls it.
    code = "error"


class InputError(TenantryError):
    """The files, arguments or environment are wrong."""

    code = "bad-input"


@dataclass(frozen=True, order=True)
class Fault:
    file: Path
    line: int
    field: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, [f"{self.file}:{self.line}", self.field, self.message]))


class FileError(InputError):
    def __init__(self, findings: Iterable[Fault]) -> None:
        self.findings = sorted(set(findings))
        super().__init__("\n".join(map(str, self.findings)))


def bullet_list(heading: str, items: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  - {item}" for item in items)])
