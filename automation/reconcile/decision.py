"""Decides what to do about one tenant, from all that is known of it. Nothing here reads or writes."""

import zlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from tenantry.automation.reconcile.observed import ObservedTenant
from tenantry.automation.reconcile.record import Inputs, TenantRecord
from tenantry.fleet.errors import bullet_list
from tenantry.fleet.plan.cluster import RENEWED_WITHIN

DESTROY = "destroy"
AWAITING_WINDOW = "AwaitingWindow"
# While a tenant is in one of these, its pools are scaled all the same.
_SCALABLE = ("Applied", AWAITING_WINDOW, "Waiting", "Held", "InvalidFile", "Failed")
# An autoscaler whose pods still wait asks again within half of this.
_REFUSAL_SHOWN = timedelta(hours=1)


class Action(StrEnum):
    APPLY = "apply"
    # Apply, after reading what is live.
    CORRECT = "correct"
    # Read what is live and compare, writing nothing.
    CHECK = "check"
    DESTROY = "destroy"
    # Apply the node record, with the files that were last applied.
    SCALE = "scale"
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
    always_run: bool = False
    force: bool = False
    refresh: bool = False
    # For the history, in place of what would be inferred.
    cause: str = ""
    # Nothing but its pools is to change.
    only_scale: bool = False


@dataclass(frozen=True)
class PlannedAction:
    """The decision to take an action, with its cause."""

    action: Action
    cause: str
    # The files are applied already.
    is_maintenance: bool = False
    # Nothing is known to be wrong.
    is_routine: bool = False


@dataclass(frozen=True)
class NoAction:
    """The decision to run nothing, with the reason and message for the condition Synced."""

    reason: str
    message: str = ""


def decide(observed: ObservedTenant, request: Request) -> PlannedAction | NoAction:
    """Returns the one action that the tenant needs most, or why there is none."""
    if request.only_scale:
        return _decide_scaling(observed, request) or state_of_files(observed)
    decision = _decide_from_files(observed, request)
    if _gives_way_to_scaling(decision) and (scaling := _decide_scaling(observed, request)):
        return scaling
    # A tenant that fails, waits or has no file still has data to lose.
    is_idle = isinstance(decision, NoAction) and decision.reason not in ("Paused", "Destroyed", "Missing")
    if is_idle and not request.manual and observed.record.applied and _backup_is_due(observed):
        return PlannedAction(Action.BACKUP, "its backup is due", is_maintenance=True)
    return decision


def state_of_files(observed: ObservedTenant) -> NoAction:
    """Returns what the condition Synced says. Scaling has no part in that."""
    decision = _decide_from_files(observed, Request())
    return decision if isinstance(decision, NoAction) else as_pending(observed, decision)


def _gives_way_to_scaling(decision: PlannedAction | NoAction) -> bool:
    """Any other run of the program carries out the node record too."""
    return decision.reason in _SCALABLE if isinstance(decision, NoAction) else decision.is_routine


def _decide_scaling(observed: ObservedTenant, request: Request) -> PlannedAction | None:
    cause, attempt = observed.scaling_due, observed.record.scaling
    if not cause or observed.scaling_obstacle:
        return None
    is_backing_off = (
        attempt and attempt.goal == cause and attempt.retry_at and observed.now < attempt.retry_at
    )
    return None if is_backing_off and not request.manual else PlannedAction(Action.SCALE, cause)


def scaling_problem(observed: ObservedTenant) -> tuple[str, str] | None:
    """Returns the reason and the message of the condition Scaled. A tenant without a problem has none."""
    record, due = observed.record, observed.scaling_due
    obstacle = "`runner` in fleet.yaml pauses it" if observed.policy.paused else observed.scaling_obstacle
    if due and obstacle:
        return blocked_scaling(due, obstacle)
    if record.scaling and record.scaling.error:
        return "ScalingFailed", record.scaling.error
    if record.refused and observed.now < record.refused.at + _REFUSAL_SHOWN:
        return "NoRoom", record.refused.message
    return None


def blocked_scaling(due: str, obstacle: str) -> tuple[str, str]:
    return "ScalingBlocked", f"It waits, since {obstacle}: {due}. The next run that succeeds does it."


def _decide_from_files(observed: ObservedTenant, request: Request) -> PlannedAction | NoAction:
    if observed.policy.paused and (observed.marked_for_destroy or not request.force):
        return NoAction("Paused", "`runner` in fleet.yaml pauses it.")
    if observed.marked_for_destroy:
        return _decide_destroy(observed, request)
    if observed.file_errors:
        return NoAction("InvalidFile", observed.file_errors)
    if observed.inputs is None:
        remedy = "Put the file back, or name the tenant in `runner.destroy`."
        damage = observed.site.damage if observed.site else ""
        return NoAction("Orphaned", f"Its file is gone. It is left as it is. {remedy} {damage}".strip())
    if waiting := _decide_waiting(observed, observed.inputs, request):
        return waiting
    if not _removal_gives_way(observed, request):
        if (removing := observed.record.removing) and observed.healing.replace == removing.node:
            return PlannedAction(Action.REPLACE, f"the replacement of {removing.node} is unfinished")
        if not request.manual and (planned := _decide_healing(observed, observed.inputs)):
            return planned
    cause = (
        request.cause
        or _cause_to_apply(observed, observed.inputs)
        or ("it was asked for" if request.always_run or request.force or request.refresh else None)
    )
    if cause:
        return PlannedAction(
            Action.CORRECT if _needs_refresh(observed, observed.inputs, request) else Action.APPLY, cause
        )
    return _decide_maintenance(observed, request)


def _removal_gives_way(observed: ObservedTenant, request: Request) -> bool:
    """Says whether a removal that has just failed lets the files be applied first. They may be its cure."""
    record = observed.record
    has_failed = any((run.action, run.outcome) == (Action.REPLACE, "failed") for run in record.runs[:1])
    return has_failed and (request.manual or not record.applied or record.applied.inputs != observed.inputs)


def _decide_destroy(observed: ObservedTenant, request: Request) -> PlannedAction | NoAction:
    if not _may_have_remains(observed) and (no_action := _nothing_to_destroy(observed)):
        return no_action
    return _backing_off(observed, DESTROY, request) or PlannedAction(
        Action.DESTROY, "`runner.destroy` names it"
    )


def _may_have_remains(observed: ObservedTenant) -> bool:
    """Says whether its site or its backend has something of the tenant, or its last run was no destroy."""
    attempt, site = observed.record.attempt, observed.site
    is_unfinished = attempt is not None and not (attempt.goal == DESTROY and attempt.ok)
    return bool(is_unfinished or observed.stamp or (site and not site.shows_nothing))


def _nothing_to_destroy(observed: ObservedTenant) -> NoAction | None:
    """Says what it means that nothing of the tenant is seen. None means that only a run can tell."""
    site, was_destroyed = observed.site, observed.record.attempt is not None
    if site is None:
        return NoAction("Pending", "Its site cannot be read.")
    if was_destroyed or (observed.inputs and site.knows_its_tenants and observed.stamp == ""):
        return NoAction("Destroyed", "`runner.destroy` names it.")
    if observed.stamp is None:
        return None
    if not site.knows_its_tenants:
        return NoAction(
            "NotFound",
            "`runner.destroy` names it, but the state does not hold it, and its site cannot say whether it "
            f"is live. If it is, run: tenantry recover {observed.record.tenant}. If not, remove the name.",
        )
    if not observed.all_sites_answer:
        return NoAction("Pending", "It may be on a site that cannot be read.")
    return NoAction(
        "NotFound", "`runner.destroy` names it, but no site, file or record has it. Mend or remove the name."
    )


def is_forgotten(observed: ObservedTenant, no_action: NoAction) -> bool:
    """Returns whether the record can go: no file names the tenant, and nothing of it is shown to exist."""
    record, site = observed.record, observed.site
    if no_action.reason != "Orphaned" or observed.stamp or (site and not site.shows_nothing):
        return False
    if record.attempt and record.attempt.goal == DESTROY and record.attempt.ok:
        return True
    return site is not None and not record.applied and (site.knows_its_tenants or observed.stamp == "")


def _decide_waiting(
    observed: ObservedTenant, inputs: Inputs, request: Request
) -> PlannedAction | NoAction | None:
    """Returns what to do if the tenant cannot be run now, and otherwise None."""
    record = observed.record
    if observed.site and observed.site.damage and not request.named:
        return NoAction("Damaged", observed.site.damage)
    is_missing = not observed.site.is_present if observed.site else record.state == "Missing"
    if record.applied and is_missing and not request.named:
        remedy = f"`tenantry up {record.tenant}` says why, or makes it again"
        return NoAction("Missing", f"Its site has no record of it. {remedy}.")
    if _is_blocked(observed, inputs):
        # Starting a machine takes no run, and one that was killed may have left it off.
        return None if request.manual else _decide_start(observed) or at_rest(observed)
    if not request.named and observed.is_due_in_waves and record.tenant not in observed.wave().admitted:
        if failed := observed.wave().failed:
            return NoAction(
                "Held", f"The fleet-wide change failed on {', '.join(failed)}. Mend or pause that."
            )
        return NoAction("Waiting", "A fleet-wide change waits for an earlier wave.")
    return _backing_off(observed, inputs.whole, request)


def _is_blocked(observed: ObservedTenant, inputs: Inputs) -> bool:
    """Says whether a run has found that nothing can be applied until the window, and nothing has changed."""
    deferred = observed.record.deferred
    if observed.may_disrupt or not (deferred and deferred.blocked_goal):
        return False
    return (deferred.blocked_goal, deferred.blocked_at) == (inputs.whole, observed.last_write)


def at_rest(observed: ObservedTenant) -> NoAction:
    """Describes a tenant for which no run is due: all of it is applied, or the rest waits for a window."""
    record, window = observed.record, observed.next_window
    if not (record.deferred and window):
        return NoAction("Applied")
    remedy = f"you run `tenantry up {record.tenant} --now`"
    waiting = bullet_list(
        f"This waits until {window.shown(window.start)}, unless {remedy}:", record.deferred.changes
    )
    if record.attempt and record.attempt.ok is False:
        return NoAction("Failed", f"{waiting}\n{_last_error(record)}")
    return NoAction(AWAITING_WINDOW, waiting)


def as_pending(observed: ObservedTenant, action: PlannedAction) -> NoAction:
    """Describes a tenant for which a run is due. Its record says if one is under way, or has failed."""
    if action.action is Action.SCALE:
        return state_of_files(observed)
    synced, attempt = observed.record.conditions.get("Synced"), observed.record.attempt
    if synced and attempt and not attempt.ok:
        return NoAction(synced.reason, synced.message)
    if action.is_maintenance:
        return at_rest(observed)
    return NoAction("Pending", f"A run is due, because {action.cause}.")


def _last_error(record: TenantRecord) -> str:
    return next((run.error for run in record.runs if run.outcome == "failed"), "")


def _backing_off(observed: ObservedTenant, goal: str, request: Request) -> NoAction | None:
    attempt = observed.record.attempt
    if request.manual or not (attempt and attempt.goal == goal and attempt.retry_at):
        return None
    return NoAction("Failed", _last_error(observed.record)) if observed.now < attempt.retry_at else None


def _decide_healing(observed: ObservedTenant, inputs: Inputs) -> PlannedAction | None:
    """Returns a healing action. A half-applied change is finished first, as it may have downed a node."""
    attempt, applied = observed.record.attempt, observed.record.applied
    is_settled = applied and applied.inputs == inputs and attempt and attempt.goal == inputs.whole
    # If the state has been written since, another run may have changed the nodes, so it is applied first.
    # That fails while a node is down. Healing then goes ahead if it finds the nodes as they were.
    scaling = observed.record.scaling
    has_failed = applied and applied.nodes_digest and attempt and (attempt.ok is False or scaling is not None)
    is_settled = is_settled and (has_failed or not observed.state_was_written)
    if is_settled and (start := _decide_start(observed)):
        return start
    if node := observed.healing.replace:
        if observed.site and observed.site.machines.get(node) == "gone":
            return PlannedAction(Action.REPLACE, f"the VM of {node} is gone", is_maintenance=True)
        if is_settled:
            return PlannedAction(Action.REPLACE, f"{node} has long not been Ready", is_maintenance=True)
    return None


def _decide_start(observed: ObservedTenant) -> PlannedAction | None:
    if nodes := observed.healing.start:
        return PlannedAction(Action.START, f"{', '.join(nodes)} was stopped", is_maintenance=True)
    return None


def _cause_to_apply(observed: ObservedTenant, inputs: Inputs) -> str | None:
    applied, attempt, site = observed.record.applied, observed.record.attempt, observed.site
    if attempt and attempt.goal == inputs.whole and not attempt.ok:
        return "the last run did not succeed"
    if applied is None:
        return "it has not been applied"
    due_work = site.due_work if site else ""
    causes = {
        "its file or its credential changed": applied.inputs.own != inputs.own
        and applied.inputs.access != inputs.access,
        "its file changed": applied.inputs.own != inputs.own,
        "the fleet or Tenantry changed": applied.inputs.whole != inputs.whole,
        "a change that did not succeed was reverted": attempt and not attempt.ok,
        "what waited for a window may go ahead": observed.record.deferred and observed.may_disrupt,
        # The run stores the settings that are in force.
        "it was given windows": observed.policy.windows and not applied.had_windows,
        "another run changed it": observed.was_changed_by_another_run,
        "nothing could be applied before": observed.record.deferred and observed.record.deferred.blocked_goal,
        "the management tenant changed": site and site.surroundings != applied.surroundings,
        # What the last run could not do starts no second one.
        due_work: due_work not in ("", applied.due_work),
        "its certificates are due for renewal": applied.expires
        and applied.expires - observed.now < RENEWED_WITHIN,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _needs_refresh(observed: ObservedTenant, inputs: Inputs, request: Request) -> bool:
    record = observed.record
    if request.refresh or not (record.applied and record.applied.inputs.access == inputs.access):
        return request.refresh
    # A run may have failed for drift that the bulk read does not show.
    failed = record.attempt is not None and record.attempt.ok is False
    return observed.policy.drift == "correct" and bool(
        failed or record.hidden_drift or (observed.site and observed.site.drift)
    )


def _decide_maintenance(observed: ObservedTenant, request: Request) -> PlannedAction | NoAction:
    # A correction would make the VMs that healing holds back from making.
    corrects = observed.policy.drift == "correct" and (request.manual or not observed.healing.held_back)
    drift = observed.drift
    if corrects and drift and (request.manual or not {*drift} <= {*observed.record.corrected}):
        return PlannedAction(Action.CORRECT, "it drifted", is_maintenance=True)
    if request.manual:
        is_as_applied = observed.site and observed.site.is_present and not observed.site.drift
        if not is_as_applied or observed.health is None or observed.health.problems:
            return PlannedAction(Action.APPLY, "it is not known to be ready", is_maintenance=True)
    elif observed.site and observed.now >= next_refresh(
        observed.record, observed.intervals.refresh, observed.now
    ):
        return PlannedAction(
            Action.CORRECT if corrects else Action.CHECK,
            "it is its turn for a full refresh",
            is_maintenance=True,
            is_routine=True,
        )
    return at_rest(observed)


def _backup_is_due(observed: ObservedTenant) -> bool:
    def has_passed(moment: datetime | None, seconds: int) -> bool:
        return moment is None or (observed.now - moment).total_seconds() >= seconds

    interval, record = observed.backup_interval, observed.record
    return bool(
        interval
        and has_passed(record.backed_up, interval)
        and has_passed(record.last_tried.get("backup"), min(interval, observed.intervals.retry))
    )


def next_refresh(record: TenantRecord, interval: int, otherwise: datetime) -> datetime:
    """Returns when the next full refresh is due. Each tenant has its own moment, so that they spread out."""
    last = record.refreshed or otherwise
    earliest = last.timestamp() + interval / 2
    wait = (zlib.crc32(record.tenant.encode()) - earliest) % interval
    return last + timedelta(seconds=interval / 2 + wait)
