"""Builds the report of what a pull request would do, in a user's words and with the most serious first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel

from tenantry.automation.batch import Outcome
from tenantry.automation.progress import SIGNS, most_destructive_first
from tenantry.automation.pull_requests.branches import Proposal
from tenantry.automation.terminal import counted, pairs
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan import prerequisites
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.plans import CapacityUse, SitePlan


@dataclass(frozen=True)
class Section:
    heading: str
    lines: Sequence[str]
    # A detail is folded away in Markdown, and is the first to be cut.
    is_detail: bool = False


@dataclass(frozen=True)
class Report:
    """Holds a preview as sections for people to read, and as `data` for --json."""

    ok: bool
    summary: str
    sections: Sequence[Section]
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        return "failed" if not self.ok else "disruptive" if self.data.get("grave") else "passed"


def of_errors(errors: Sequence[str]) -> Report:
    """Returns the report for a branch of which nothing could be previewed."""
    summary = "Nothing could be previewed."
    return Report(False, summary, [Section("Faults", errors)], {"faults": errors, "tenants": []})


def of(proposal: Proposal, outcomes: Sequence[Outcome[None]]) -> Report:
    """Returns the report for a branch, from the previews of its affected tenants."""
    disruptions = [
        *(_destruction(proposal, name) for name in proposal.destroyed),
        *(line for outcome in outcomes for line in _disruptions(outcome)),
    ]
    errors, failed = list(map(str, proposal.errors)), [each for each in outcomes if each.error]
    notes = list(_notes(proposal))
    pins = [(name, pin) for name, found in sorted(proposal.held_back.items()) for pin in found]
    plans = [each.plan for each in outcomes if each.plan and not each.error]
    sections = [
        Section("Destroyed, replaced or rebooted", disruptions),
        Section("Kept to a window", [line for each in outcomes for line in _waiting(each)]),
        Section("Faults", errors),
        *(
            Section(
                f"{each.tenant} would fail",
                str(each.error).replace(", so nothing was changed", "").splitlines(),
            )
            for each in failed
        ),
        Section("Take note", notes),
        Section("Held back by a pin", [f"{name}: {pin}" for name, pin in pins]),
        *(
            Section(f"Tenant {each.tenant}", list(_tenant_summary(proposal, each)))
            for each in outcomes
            if not each.error
        ),
        Section("Capacity afterwards", list(_capacity(plans))),
        *(section for each in outcomes for section in _details(proposal, each)),
    ]
    data = {
        "grave": disruptions,
        "faults": errors,
        "notes": notes,
        "heldBack": [{"tenant": name, **pin.as_file_json()} for name, pin in pins],
        "tenants": [
            {
                **each.as_json(),
                "tags": proposal.guarded.tenants[each.tenant].settings.tags,
                "summary": list(_tenant_summary(proposal, each)),
            }
            for each in outcomes
        ],
        **_capacity_figures(plans),
    }
    ok = not (errors or failed)
    return Report(
        ok, _summary(proposal, outcomes, disruptions, ok), [each for each in sections if each.lines], data
    )


def _summary(
    proposal: Proposal, outcomes: Sequence[Outcome[None]], disruptions: Sequence[str], ok: bool
) -> str:
    all_names = {*proposal.written.names(), *proposal.destroyed}
    affected = (
        f"This affects {len(outcomes) + len(proposal.destroyed)} of {counted(len(all_names), 'tenant')}."
    )
    if not ok:
        return f"{affected} Not all of it can be applied as it is."
    return f"{affected} {'Something' if disruptions else 'Nothing'} is destroyed, replaced or rebooted."


def _destruction(proposal: Proposal, name: str) -> str:
    line = f"{name}: the whole cluster is destroyed, with its VMs and its etcd. Its volumes are kept"
    if name not in proposal.base.names():
        line += ". The base has no file of this name, so check its spelling"
    return line


def _disruptions(outcome: Outcome[None]) -> Iterator[str]:
    """Yields what a tenant's run would destroy, replace or reboot, naming each node only once."""
    name, effects = outcome.tenant, [each.text for each in outcome.effects if each.disrupts]
    yield from (f"{name}: {text}" for text in effects)
    nodes = {node for text in effects for node in text.rpartition(": ")[2].split(", ")}
    for action, verb in (("delete", "destroyed"), ("replace", "replaced")):
        for change in sorted(outcome.changes, key=str):
            if change.action == action and change.is_critical and change.name not in nodes:
                yield f"{name}: {change} is {verb}"


def _waiting(outcome: Outcome[None]) -> Iterator[str]:
    if forecast := outcome.forecast:
        yield f"{outcome.tenant}: this {forecast.heading}"
        yield from (f"  {change}" for change in forecast.changes)


def _notes(proposal: Proposal) -> Iterator[str]:
    """Yields what a reviewer should know, but that no preview shows."""
    for name in proposal.removed:
        yield f"{name}: its file is gone. It keeps running, Orphaned; nothing of it is deleted"
    for name in proposal.not_previewed:
        yield f"{name}: not previewed, since its site or chart repository is new. Merge that first"
    for name in filter(lambda name: proposal.written.file.runner.policy_for(name).paused, proposal.affected):
        yield f"{name}: it is paused, so this waits until it no longer is"
    before, after = proposal.base.file.runner, proposal.written.file.runner
    for name in sorted({*proposal.written.names(), *after.destroy}):
        if after.policy_for(name).paused and name in after.destroy and name not in before.destroy:
            yield f"{name}: it is DESTROYED as soon as it is no longer paused"
        elif after.policy_for(name).paused and not before.policy_for(name).paused:
            yield f"{name}: it is paused, so nothing of it is applied, corrected or healed"
        if before.policy_for(name).windows and not after.policy_for(name).windows:
            yield f"{name}: it no longer has windows, so whatever waits for one is applied at once"
    if proposal.ignored:
        yield f"Review by hand, since the preview took these from the base: {', '.join(proposal.ignored)}"


def _tenant_summary(proposal: Proposal, outcome: Outcome[None]) -> Iterator[str]:
    """Describes a tenant as it would be: its size, its edits, its new nodes and its quota."""
    tenant, plan = proposal.guarded.tenants[outcome.tenant], outcome.plan
    if plan is None or outcome.error:
        return
    nodes = counted(len(plan.cluster.machines), "node")
    api = "an address given by the site" if plan.cluster.api_address == UNALLOCATED else plan.cluster.endpoint
    yield f"A new cluster of {nodes}, at {api}" if plan.is_new else f"{nodes} afterwards"
    if plan.price:
        yield f"Price: {plan.price}"
    if tenant.settings.tags:
        yield f"Tags: {pairs(tenant.settings.tags)}"
    if before := proposal.base.tenants.get(outcome.tenant):
        yield from _edits(before, tenant)
    for node, location in plan.new_machines.items():
        yield f"+ {node} on {location}: {plan.describe_machine(node)}"
    yield from (f"* {each.text}" for each in outcome.effects if not each.disrupts)
    yield f"Quota: {', '.join(_quota(plan, tenant))}"
    yield from (f"warning: {line}" for warning in outcome.warnings for line in warning.splitlines()[:1])
    if not outcome.changes:
        yield "No resource changes"


def _edits(before: Tenant[SiteSettings], after: Tenant[SiteSettings]) -> Iterator[str]:
    """Names the settings that change, and who gains or loses access."""
    old, new = ({**dict(each.spec), **dict(each.settings)} for each in (before, after))
    if changed := [to_camel(key) for key in new if old[key] != new[key]]:
        yield f"Changed: {', '.join(changed)}"
    for right, field_name in (("cluster-admin", "admins"), ("read-only access", "viewers")):
        earlier, later = (
            {each.user or f"group {each.group}" for each in getattr(one.settings.access, field_name)}
            for one in (before, after)
        )
        for words, names in (("given to", later - earlier), ("taken from", earlier - later)):
            if names:
                yield f"{right} is {words} {', '.join(sorted(names))}"
    if before.spec == after.spec:
        yield "Its own file is the same, so it waits for its wave"


def _quota(plan: SitePlan, tenant: Tenant[SiteSettings]) -> Iterator[str]:
    """Yields each of the tenant's totals, beside the lower of its own limit and the operator's."""
    quotas = tenant.spec.quota, kind_of(tenant.site).quota(tenant)
    for name, unit, show in (
        ("cpu", "vCPUs", str),
        ("memory", "of memory", format_size),
        ("disk", "of disk", format_size),
    ):
        limit = min((each for quota in quotas if (each := getattr(quota, name)) is not None), default=None)
        yield f"{show(plan.total(name))} {unit} ({'no limit' if limit is None else f'limit {show(limit)}'})"


def _final_use(plans: Sequence[SitePlan]) -> dict[tuple[str, str], CapacityUse]:
    """Returns the fullest figure for each part of each site, since a plan counts those made before it."""
    uses = [((plan.cluster.tenant.spec.site, use.name), use) for plan in plans for use in plan.capacity]
    return dict(sorted(uses, key=lambda pair: (pair[0], pair[1].used)))


def _capacity(plans: Sequence[SitePlan]) -> Iterator[str]:
    for (site, name), use in _final_use(plans).items():
        yield f"{site} {name}: {use.summary}"


def _capacity_figures(plans: Sequence[SitePlan]) -> dict[str, list[dict[str, object]]]:
    # Every report has this key, whether or not a site fills it.
    sections: dict[str, list[dict[str, object]]] = {"hosts": []}
    for (site, _), use in _final_use(plans).items():
        sections.setdefault(use.section, []).append({"site": site, **use.figures})
    return sections


def _details(proposal: Proposal, outcome: Outcome[None]) -> Iterator[Section]:
    """Yields the folded sections: a new tenant's prerequisites, and every resource that changes."""
    name, tenant = outcome.tenant, proposal.guarded.tenants[outcome.tenant]
    if name not in proposal.base.names() or (outcome.plan and outcome.plan.is_new):
        script = prerequisites.as_script(name, prerequisites_of(tenant)).splitlines()
        # The script's first two lines are a title, which the heading replaces.
        yield Section(f"What the operator supplies for {name}", script[2:], is_detail=True)
    changes = most_destructive_first(outcome.changes)
    lines = [f"{SIGNS[each.action]} {each.action} {each}" for each in changes]
    yield Section(f"The resources of {name} ({len(lines)})", lines, is_detail=True)
