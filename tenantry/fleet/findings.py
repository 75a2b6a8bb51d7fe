"""What a check of something live found. `up`, `doctor` and `audit` all speak in these."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from tenantry.fleet.errors import TenantryError, bullet_list


class Severity(StrEnum):
    OK = "ok"
    WARNING = "warning"
    UNVERIFIED = "unverified"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    # Scripts match on these, so one that was released stays. docs/checks.md lists them.
    code: str
    message: str
    # What an admin runs to mend it.
    commands: tuple[str, ...] = ()

    def as_check_json(self) -> dict[str, object]:
        """Returns the finding as the JSON of `doctor` and `audit` has it."""
        return {
            "verdict": self.severity,
            "code": self.code,
            "message": self.message,
            "commands": self.commands,
        }

    def __str__(self) -> str:
        text = f"unverified: {self.message}" if self.severity is Severity.UNVERIFIED else self.message
        return "\n".join([text, *(f"      {command}" for command in self.commands)])


@dataclass(frozen=True)
class Access:
    """A line of `audit`'s table of who reaches what."""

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


def failures(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.FAILED]


class RefusalError(TenantryError):
    def __init__(self, tenant: str, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        heading = f"Tenant {tenant} was refused, so nothing was changed."
        super().__init__(bullet_list(heading, map(str, self.findings)))


def raise_for_failures(tenant: str, findings: Iterable[Finding]) -> None:
    """Unless none of them is a failure."""
    if reasons := failures(findings):
        raise RefusalError(tenant, reasons)


def findings_in(error: TenantryError) -> list[Finding]:
    return error.findings if isinstance(error, RefusalError) else [failed(error.code, str(error))]
