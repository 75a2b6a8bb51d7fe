"""The result of any check, whether of the files or of a live site or cluster."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from tenantry.fleet.errors import InputError, TenantryError, bullet_list

# The keys and list indexes that lead to a field of a YAML file.
Location = tuple[str | int, ...]

# These bound what one file can make a command print, or the controller hold.
MAX_PER_FILE = 50
_MAX_MESSAGE_LENGTH = 600
_MAX_FIELD_LENGTH = 400
_MAX_QUOTE_LENGTH = 320


class Severity(StrEnum):
    OK = "ok"
    WARNING = "warning"
    UNVERIFIED = "unverified"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    """One problem, or one check that passed. Findings sort by file, line, field and message."""

    severity: Severity
    # Scripts match on codes, so a released code never changes. docs/checks.md lists them.
    code: str
    message: str
    # The shell commands that an admin runs to fix it.
    commands: tuple[str, ...] = ()
    # The rest is set only for a finding about a file.
    file: Path | None = None
    line: int = 0
    location: Location = ()
    # Where `file` has the field, if that is not its location once profiles and included files are merged.
    written_at: Location | None = None

    @property
    def field(self) -> str:
        """The location as users see it, such as `pools.general.taints[0]`."""
        steps = (
            f"[{step}]" if isinstance(step, int) else f".{shortened(step, _MAX_FIELD_LENGTH)}"
            for step in (self.location if self.written_at is None else self.written_at)
        )
        return shortened("".join(steps).removeprefix("."), _MAX_FIELD_LENGTH)

    def as_check_json(self) -> dict[str, object]:
        """Returns the finding as the JSON of `doctor` and `audit` has it."""
        return {
            "verdict": self.severity,
            "code": self.code,
            "message": self.message,
            "commands": self.commands,
        }

    def as_file_json(self) -> dict[str, object]:
        """Returns the finding as the JSON of `validate` has it."""
        return {"file": str(self.file), "line": self.line, "field": self.field, "message": self.message}

    def __lt__(self, other: "Finding") -> bool:
        return self._sort_key() < other._sort_key()

    def __str__(self) -> str:
        if self.file:
            return ": ".join(filter(None, [f"{self.file}:{self.line}", self.field, self.message]))
        text = f"unverified: {self.message}" if self.severity is Severity.UNVERIFIED else self.message
        return "\n".join([text, *(f"      {command}" for command in self.commands)])

    def _sort_key(self) -> tuple[Path, int, str, str]:
        return self.file or Path(), self.line, self.field, self.message


@dataclass(frozen=True)
class AccessEntry:
    """One row of the table in which `audit` shows who can reach what."""

    holder: str
    paths: tuple[str, ...]
    privileges: tuple[str, ...]


def ok(code: str, message: str) -> Finding:
    return Finding(Severity.OK, code, message)


def warning(code: str, message: str, *commands: str) -> Finding:
    return Finding(Severity.WARNING, code, message, commands)


def unverified(code: str, message: str) -> Finding:
    return Finding(Severity.UNVERIFIED, code, message)


def failed(code: str, message: str, *commands: str) -> Finding:
    return Finding(Severity.FAILED, code, message, commands)


def invalid_field(location: Location, message: str) -> Finding:
    """Returns a failure about one field. `Document.locate` adds the file and the line."""
    return Finding(Severity.FAILED, InputError.code, message, location=location)


def invalid_file(file: Path, message: str, line: int = 1) -> Finding:
    """Returns a failure about a file that concerns no one field."""
    return Finding(Severity.FAILED, InputError.code, message, file=file, line=line)


def abridged(findings: Iterable[Finding]) -> list[Finding]:
    """Returns one file's findings in order, cut in number and in length. One more says if some are cut."""
    ordered = sorted(set(findings))
    kept = [
        replace(each, message=shortened(each.message, _MAX_MESSAGE_LENGTH)) for each in ordered[:MAX_PER_FILE]
    ]
    if len(ordered) > MAX_PER_FILE:
        message = f"only {MAX_PER_FILE} of this file's faults are shown; mend them to see the others"
        kept.append(replace(kept[-1], line=ordered[-1].line, location=(), written_at=None, message=message))
    return kept


def shortened(text: str, length: int) -> str:
    """Takes the middle out of a longer text. The end stays, since that is where a remedy is."""
    half = (length - 3) // 2
    return text if len(text) <= length else f"{text[:half]}...{text[-half:]}"


def quoted(text: str) -> str:
    """Quotes text from a file. Of a long one it shows too little to give away a secret that is in it."""
    return repr(text) if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:12]!r}... ({len(text):,} characters)"


def failures(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.FAILED]


class RefusalError(TenantryError):
    """A check failed before anything was changed."""

    def __init__(self, tenant: str, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        heading = f"Tenant {tenant} was refused, so nothing was changed."
        super().__init__(bullet_list(heading, map(str, self.findings)))


def raise_for_failures(tenant: str, findings: Iterable[Finding]) -> None:
    """Raises a `RefusalError` with the findings that are failures, if there are any."""
    if reasons := failures(findings):
        raise RefusalError(tenant, reasons)


def findings_in(error: TenantryError) -> list[Finding]:
    """Turns an error into findings, for a report that goes on after it."""
    return error.findings if isinstance(error, RefusalError) else [failed(error.code, str(error))]
