"""What a check of something live found. `up`, `doctor` and `audit` all speak in these."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from tenantry.fleet.errors import TenantryError, listing


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    UNVERIFIED = "unverified"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    # Scripts match on these, so one that was released stays. docs/checks.md lists them.
    code: str
    message: str
    # What an admin runs to mend it.
    commands: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"unverified: {self.message}" if self.verdict is Verdict.UNVERIFIED else self.message
        return "\n".join([text, *(f"      {command}" for command in self.commands)])


@dataclass(frozen=True)
class Access:
    """A line of `audit`'s table of who reaches what."""

    holder: str
    paths: tuple[str, ...]
    privileges: tuple[str, ...]


def ok(code: str, message: str) -> Finding:
    return Finding(Verdict.OK, code, message)


def warning(code: str, message: str, *commands: str) -> Finding:
    return Finding(Verdict.WARNING, code, message, commands)


def unverified(code: str, message: str) -> Finding:
    return Finding(Verdict.UNVERIFIED, code, message)


def failed(code: str, message: str, *commands: str) -> Finding:
    return Finding(Verdict.FAILED, code, message, commands)


def failures(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.verdict is Verdict.FAILED]


class RefusalError(TenantryError):
    def __init__(self, tenant: str, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        heading = f"Tenant {tenant} was refused, so nothing was changed."
        super().__init__(listing(heading, map(str, self.findings)))


def refuse(tenant: str, findings: Iterable[Finding]) -> None:
    """Unless none of them is a failure."""
    if reasons := failures(findings):
        raise RefusalError(tenant, reasons)


def findings_in(error: TenantryError) -> list[Finding]:
    return error.findings if isinstance(error, RefusalError) else [failed(error.code, str(error))]
