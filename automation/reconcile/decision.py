"""Decides what to do about one tenant, from all that is known of it. Nothing here reads or writes."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from tenantry.automation.reconcile import waves
from tenantry.automation.reconcile.healing import HealingPlan, NodeHealth, excused_among, plan_healing
from tenantry.automation.reconcile.record import Inputs, TenantRecord
from tenantry.automation.reconcile.waves import Wave
from tenantry.clients.caching import cached_per_instance
from tenantry.fleet.plan.cluster import RENEWED_WITHIN
from tenantry.fleet.schema.runner import Intervals, Policy

DESTROY = "destroy"


class Action(StrEnum):
    APPLY = "apply"
    # Apply, after reading what is live.
    CORRECT = "correct"
    # Read what is live and compare, writing nothing.
    CHECK = "check"
    DESTROY = "destroy"
    # These two start no run of the program.
    START = "start"
    BACKUP = "backup"
    REPLACE = "replace"


@dataclass(frozen=True)
class Request:
    """Says who wants a tenant reconciled, and how. The defaults are the controller's own sweep."""

    # Someone asked: a failed run is repeated at once, and an unhealthy tenant is run to find the cause.
    manual: bool = False
    # It was asked for by name, so it waits for no wave.
    named: bool = False
    # It is run even if nothing has changed. With `force`, even if it is paused.
    insists: bool = False
    force: bool = False
    refresh: bool = False
    # For the history, in place of what would be inferred.
    cause: str = ""


@dataclass(frozen=True)
class OnSite:
    """What a site's bulk read shows of one tenant."""

    is_present: bool
    record: str = ""
    surroundings: str = ""
    drift: Sequence[str] = ()
    # The status of each node's machine.
    machines: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Health:
    faults: Sequence[str]
    # The problems that are also drift: controllers that were deleted.
    deleted: Sequence[str] = ()
    # The Nodes that are absent or not Ready. None if the API does not answer.
    unready: Sequence[str] | None = None


@dataclass(frozen=True)
class Situation:
    """Everything that is known of one tenant at one moment."""

    record: TenantRecord
    policy: Policy
    intervals: Intervals
    now: datetime
    is_marked: bool
    # None if its file is broken or gone.
    inputs: Inputs | None
    file_faults: str
    stamp: str
    # None if the site cannot be read.
    site: OnSite | None
    # These cost something, and are asked only if they matter. Health is None without a credential.
    look_at_health: Callable[[], Health | None]
    wave: Callable[[], Wave]
    backup_interval: int | None = None

    @property
    @cached_per_instance
    def health(self) -> Health | None:
        return self.look_at_health()

    @property
    def unready(self) -> dict[str, datetime]:
        """Returns since when each node has been unready.

        The time restarts whenever the runner could not see the node, and when an outside cause ends.
        """
        released = {*self.record.excused} - {*self.excused}
        continuing = {name: since for name, since in self.record.unready.items() if name not in released}
        return {name: continuing.get(name, self.now) for name in self._unready_nodes or ()}

    @property
    def excused(self) -> list[str]:
        if not self._unready_nodes:
            return []
        return excused_among(self._node_health(dict.fromkeys(self._unready_nodes, self.now)))

    @property
    @cached_per_instance
    def healing(self) -> HealingPlan:
        site = self.site
        if not (self.policy.heal and self.record.applied and site and site.is_present):
            return HealingPlan()
        if not (self.record.unready or {"stopped", "gone"} & {*site.machines.values()}):
            return HealingPlan()
        return plan_healing(
            self._node_health(self.unready),
            api_answers=self._unready_nodes is not None,
            treated=self.record.treated,
            patience=self.policy.replace_after,
            now=self.now,
        )

    @property
    def drift(self) -> list[str]:
        deleted = self.health.deleted if self.health else ()
        return [*(self.site.drift if self.site else ()), *deleted, *self.record.hidden_drift]

    @property
    def _unready_nodes(self) -> Sequence[str] | None:
        return self.health.unready if self.health else None

    def _node_health(self, unready: Mapping[str, datetime]) -> list[NodeHealth]:
        def machine_of(name: str) -> str:
            return self.site.machines.get(name, "static") if self.site else "unknown"

        return [
            NodeHealth(each.name, each.is_control_plane, machine_of(each.name), unready.get(each.name))
            for each in (self.record.applied.nodes if self.record.applied else ())
        ]


@dataclass(frozen=True)
class Work:
    """The decision to take an action, with its cause."""

    action: Action
    cause: str
    # The files are applied already.
    is_upkeep: bool = False
    # Nothing is known to be wrong.
    is_routine: bool = False


@dataclass(frozen=True)
class Rest:
    """The decision to run nothing, with the reason and message for the condition Synced."""

    reason: str
    message: str = ""


def decide(seen: Situation, request: Request) -> Work | Rest:
    """Returns the one action that the tenant needs most, or why there is none."""
    decision = _decide_from_files(seen, request)
    # A tenant that fails, waits or has no file still has data to lose.
    is_idle = isinstance(decision, Rest) and decision.reason not in ("Paused", "Destroyed", "Missing")
    if is_idle and not request.manual and seen.record.applied and _backup_is_due(seen):
        return Work(Action.BACKUP, "its backup is due", is_upkeep=True)
    return decision


def _decide_from_files(seen: Situation, request: Request) -> Work | Rest:
    if seen.policy.paused and (seen.is_marked or not request.force):
        return Rest("Paused", "`runner` in fleet.yaml pauses it.")
    if seen.is_marked:
        return _decide_destroy(seen, request)
    if seen.file_faults:
        return Rest("InvalidFile", seen.file_faults)
    if seen.inputs is None:
        remedy = "Put the file back, or name the tenant in `runner.destroy`."
        return Rest("Orphaned", f"Its file is gone. It is left as it is. {remedy}")
    if rest := _reason_to_wait(seen, seen.inputs, request):
        return rest
    if not request.manual and (work := _decide_healing(seen, seen.inputs)):
        return work
    cause = (
        request.cause
        or _cause_to_apply(seen, seen.inputs)
        or ("it was asked for" if request.insists or request.force or request.refresh else None)
    )
    if cause:
        return Work(Action.CORRECT if _needs_refresh(seen, seen.inputs, request) else Action.APPLY, cause)
    return _decide_maintenance(seen, request)


def _decide_destroy(seen: Situation, request: Request) -> Work | Rest:
    attempt, site = seen.record.attempt, seen.site
    is_present = site is not None and site.is_present
    if site and not is_present and attempt is None and seen.inputs is None:
        return Rest(
            "NotFound",
            "`runner.destroy` names it, but no site, file or record has it. Mend or remove the name.",
        )
    if not is_present and (attempt is None or (attempt.goal == DESTROY and attempt.ok)):
        return (
            Rest("Destroyed", "`runner.destroy` names it.")
            if site
            else Rest("Pending", "Its site cannot be read.")
        )
    return _backing_off(seen, DESTROY, request) or Work(Action.DESTROY, "`runner.destroy` names it")


def _reason_to_wait(seen: Situation, inputs: Inputs, request: Request) -> Rest | None:
    record = seen.record
    is_missing = not seen.site.is_present if seen.site else record.state == "Missing"
    if record.applied and is_missing and not request.named:
        remedy = f"`tenantry up {record.tenant}` says why, or makes it again"
        return Rest("Missing", f"Its site has no readable record of it. {remedy}.")
    if not request.named and waves.is_due(record, inputs) and record.tenant not in seen.wave().admitted:
        if failed := seen.wave().failed:
            return Rest("Held", f"The fleet-wide change failed on {', '.join(failed)}. Mend or pause that.")
        return Rest("Waiting", "A fleet-wide change waits for an earlier wave.")
    return _backing_off(seen, inputs.whole, request)


def _backing_off(seen: Situation, goal: str, request: Request) -> Rest | None:
    attempt = seen.record.attempt
    if request.manual or not (attempt and attempt.goal == goal and attempt.retry_at):
        return None
    error = next((run.error for run in seen.record.runs if run.outcome == "failed"), "")
    return Rest("Failed", error) if seen.now < attempt.retry_at else None


def _decide_healing(seen: Situation, inputs: Inputs) -> Work | None:
    """Returns a healing action. A half-applied change is finished first, as it may have downed a node."""
    attempt, applied = seen.record.attempt, seen.record.applied
    is_settled = applied and applied.inputs == inputs and attempt and attempt.goal == inputs.whole
    # If the state has been written since, another run may be at work on that node.
    is_settled = is_settled and applied and applied.stamp == seen.stamp
    if is_settled and seen.healing.start:
        return Work(Action.START, f"{', '.join(seen.healing.start)} was stopped", is_upkeep=True)
    if node := seen.healing.replace:
        if seen.site and seen.site.machines.get(node) == "gone":
            return Work(Action.REPLACE, f"the VM of {node} is gone", is_upkeep=True)
        if is_settled:
            return Work(Action.REPLACE, f"{node} has long not been Ready", is_upkeep=True)
    return None


def _cause_to_apply(seen: Situation, inputs: Inputs) -> str | None:
    applied, attempt, site = seen.record.applied, seen.record.attempt, seen.site
    if attempt and attempt.goal == inputs.whole and not attempt.ok:
        return "the last run did not succeed"
    if applied is None:
        return "it has not been applied"
    causes = {
        "its file changed": applied.inputs.own != inputs.own,
        "the fleet or Tenantry changed": applied.inputs.whole != inputs.whole,
        "a change that did not succeed was reverted": attempt and not attempt.ok,
        "another run changed it": applied.stamp != seen.stamp
        or (site and site.record != applied.site_record),
        "the management tenant changed": site and site.surroundings != applied.surroundings,
        "its certificates are due for renewal": applied.expires
        and applied.expires - seen.now < RENEWED_WITHIN,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _needs_refresh(seen: Situation, inputs: Inputs, request: Request) -> bool:
    record = seen.record
    if request.refresh or not (record.applied and record.applied.inputs.access == inputs.access):
        return request.refresh
    # A run may have failed for drift that the bulk read does not show.
    failed = record.attempt is not None and record.attempt.ok is False
    return seen.policy.drift == "correct" and bool(
        failed or record.hidden_drift or (seen.site and seen.site.drift)
    )


def _decide_maintenance(seen: Situation, request: Request) -> Work | Rest:
    # A correction would make the VMs that healing holds back from making.
    corrects = seen.policy.drift == "correct" and (request.manual or not seen.healing.held_back)
    drift = seen.drift
    if corrects and drift and (request.manual or not {*drift} <= {*seen.record.corrected}):
        return Work(Action.CORRECT, "it drifted", is_upkeep=True)
    if request.manual:
        is_as_applied = seen.site and seen.site.is_present and not seen.site.drift
        if not is_as_applied or seen.health is None or seen.health.faults:
            return Work(Action.APPLY, "it is not known to be ready", is_upkeep=True)
    elif seen.site and seen.now >= next_refresh(seen.record, seen.intervals.refresh, seen.now):
        return Work(
            Action.CORRECT if corrects else Action.CHECK,
            "it is its turn for a full refresh",
            is_upkeep=True,
            is_routine=True,
        )
    return Rest("Applied")


def _backup_is_due(seen: Situation) -> bool:
    def has_passed(moment: datetime | None, seconds: int) -> bool:
        return moment is None or (seen.now - moment).total_seconds() >= seconds

    interval, record = seen.backup_interval, seen.record
    return bool(
        interval
        and has_passed(record.backed_up, interval)
        and has_passed(record.treated.get("backup"), min(interval, seen.intervals.retry))
    )


def next_refresh(record: TenantRecord, interval: int, otherwise: datetime) -> datetime:
    """Returns when the next full refresh is due. Each tenant has its own moment, so that they spread out."""
    last = record.refreshed or otherwise
    earliest = last.timestamp() + interval / 2
    wait = (zlib.crc32(record.tenant.encode()) - earliest) % interval
    return last + timedelta(seconds=interval / 2 + wait)
