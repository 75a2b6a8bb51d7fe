"""What `doctor` and `audit` share: sections of findings, and how they are shown."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tenantry.automation import terminal
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Access, Finding, Severity, failed, unverified
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant

_LABEL_WIDTH = max(len(verdict) for verdict in Severity) + 1


@dataclass(frozen=True)
class Section:
    kind: Literal["site", "tenant"]
    name: str
    findings: Sequence[Finding]
    reach: Sequence[Access] = ()


def by_site(fleet: Fleet, asked: Sequence[str]) -> dict[str, list[Tenant[SiteSettings]]]:
    """If no tenant is asked for, a site that has none is there too."""
    sound = [fleet.tenants[name] for name in fleet.names(asked) if name in fleet.tenants]
    sites = {site: [tenant for tenant in sound if tenant.spec.site == site] for site in fleet.sites}
    return {site: tenants for site, tenants in sites.items() if tenants or not asked}


def faults_in_files(fleet: Fleet, name: str) -> list[Finding]:
    return [failed("bad-input", str(fault)) for fault in fleet.findings_for(name)]


def stored_or_reason(runner: Runner | str, name: str) -> StoredStack | str:
    try:
        return runner if isinstance(runner, str) else runner.stored(runner.fleet.tenant(name))
    except TenantryError as error:
        return str(error)


def on_another_site(tenant: Tenant[SiteSettings], stored: StoredStack) -> list[Finding]:
    """Or a tenant could send the checks to look in the wrong place."""
    if stored.site in (None, tenant.spec.site):
        return []
    return [
        failed(
            "cannot-change", f"it was made on site {stored.site}, and was not checked there; put `site` back"
        )
    ]


def without_a_file(fleet: Fleet, live: Iterable[str]) -> list[Section]:
    gap = unverified("not-checked", "it is on a site, but has no file; put that back, to check or destroy it")
    return [Section("tenant", name, [gap]) for name in sorted({*live} - {*fleet.names()})]


def tally(sections: Sequence[Section]) -> Counter[Severity]:
    return Counter(finding.severity for section in sections for finding in section.findings)


def show(sections: Sequence[Section], *, passed: bool, as_json: bool) -> None:
    if as_json:
        lists = {
            f"{kind}s": [_as_json(each) for each in sections if each.kind == kind]
            for kind in ("site", "tenant")
        }
        terminal.show_json({"ok": passed, **lists})
        return
    for section in sections:
        terminal.show("\n".join([f"{section.kind} {section.name}", *_lines(section), ""]))
    counts = tally(sections)
    summary = ", ".join(f"{verdict}: {counts[verdict]}" for verdict in reversed(Severity) if counts[verdict])
    terminal.show(f"{'Passed' if passed else 'Not passed'} ({summary or 'there was nothing to check'})")


def _as_json(section: Section) -> dict[str, Any]:
    reach = {"reach": list(map(asdict, section.reach))} if section.reach else {}
    return {"name": section.name, "findings": [each.as_check_json() for each in section.findings], **reach}


def _lines(section: Section) -> Iterator[str]:
    width = max((len(each.holder) for each in section.reach), default=0)
    for each in section.reach:
        yield f"  {each.holder:<{width}}  {', '.join(each.privileges)}  on {', '.join(each.paths)}"
    indent = " " * (_LABEL_WIDTH + 3)
    for finding in section.findings:
        label = finding.severity.upper() if finding.severity is Severity.FAILED else finding.severity
        code = "" if finding.severity is Severity.OK else f"[{finding.code}] "
        yield f"  {label:<{_LABEL_WIDTH}} {code}{finding.message}".replace("\n", f"\n{indent}")
        yield from (f"{indent}  {command}" for command in finding.commands)
