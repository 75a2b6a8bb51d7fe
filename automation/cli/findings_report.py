"""Collects and prints the findings of `doctor` and `audit`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tenantry.automation import terminal
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.scaling.current import with_current_nodes
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import AccessEntry, Finding, Severity, failed, unverified
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant

_LABEL_WIDTH = max(len(verdict) for verdict in Severity) + 1


@dataclass(frozen=True)
class FindingsSection:
    """Holds the findings about one site or one tenant."""

    kind: Literal["site", "tenant"]
    name: str
    findings: Sequence[Finding]
    reach: Sequence[AccessEntry] = ()
    tags: Mapping[str, str] = field(default_factory=dict)


def tenants_by_site(fleet: Fleet, names: Sequence[str]) -> dict[str, list[Tenant[SiteSettings]]]:
    """Groups the named valid tenants by site. Without names, it returns every site, even an empty one."""
    valid = [_as_scaled(fleet.tenants[name]) for name in fleet.names(names) if name in fleet.tenants]
    sites = {site: [tenant for tenant in valid if tenant.spec.site == site] for site in fleet.sites}
    return {site: tenants for site, tenants in sites.items() if tenants or not names}


def _as_scaled(tenant: Tenant[SiteSettings]) -> Tenant[SiteSettings]:
    """Returns the tenant with the nodes that its scaled pools have now."""
    try:
        return with_current_nodes(tenant, terminal.say)
    except TenantryError:  # the site's own report says why
        return tenant


def file_findings(fleet: Fleet, name: str) -> list[Finding]:
    """Returns a failure for each error in the tenant's file."""
    return [failed("bad-input", str(finding)) for finding in fleet.findings_for(name)]


def stored_or_reason(runner: Runner | str, name: str) -> StoredStack | str:
    """Returns the tenant's stored stack, or the reason why it cannot be read."""
    try:
        return runner if isinstance(runner, str) else runner.stored(runner.fleet.tenant(name))
    except TenantryError as error:
        return str(error)


def check_site_unchanged(tenant: Tenant[SiteSettings], stored: StoredStack) -> list[Finding]:
    """Fails a tenant whose file names another site than the one on which it was made.

    Otherwise a tenant could edit its file to make the checks look in the wrong place.
    """
    if stored.site in (None, tenant.spec.site):
        return []
    return [
        failed(
            "cannot-change", f"it was made on site {stored.site}, and was not checked there; put `site` back"
        )
    ]


def orphan_sections(fleet: Fleet, live: Iterable[str]) -> list[FindingsSection]:
    """Returns a section for each tenant that is on a site, but has no file."""
    finding = unverified(
        "not-checked",
        "it is on a site, but has no file; unless it is another fleet's, put that back, to check or "
        "destroy it",
    )
    return [FindingsSection("tenant", name, [finding]) for name in sorted({*live} - {*fleet.names()})]


def tally(sections: Sequence[FindingsSection]) -> Counter[Severity]:
    """Counts the findings by severity."""
    return Counter(finding.severity for section in sections for finding in section.findings)


def show(sections: Sequence[FindingsSection], *, passed: bool, as_json: bool) -> None:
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


def _as_json(section: FindingsSection) -> dict[str, Any]:
    reach = {"reach": list(map(asdict, section.reach))} if section.reach else {}
    tags = {"tags": section.tags} if section.tags else {}
    findings = [each.as_check_json() for each in section.findings]
    return {"name": section.name, **tags, "findings": findings, **reach}


def _lines(section: FindingsSection) -> Iterator[str]:
    if section.tags:
        yield f"  tags: {terminal.pairs(section.tags)}"
    width = max((len(each.holder) for each in section.reach), default=0)
    for each in section.reach:
        yield f"  {each.holder:<{width}}  {', '.join(each.privileges)}  on {', '.join(each.paths)}"
    indent = " " * (_LABEL_WIDTH + 3)
    for finding in section.findings:
        label = finding.severity.upper() if finding.severity is Severity.FAILED else finding.severity
        code = "" if finding.severity is Severity.OK else f"[{finding.code}] "
        yield f"  {label:<{_LABEL_WIDTH}} {code}{finding.message}".replace("\n", f"\n{indent}")
        yield from (f"{indent}  {command}" for command in finding.commands)
