"""Decides what to do about one tenant, from all that is known of it. Nothing here reads or writes."""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from tenantry.automation.reconcile import scaling_rules, waves
from tenantry.automation.reconcile.healing import (
    HealingPlan,
    NodeHealth,
    externally_failed_among,
    plan_healing,
)
from tenantry.automation.reconcile.record import Inputs, TenantRecord
from tenantry.automation.reconcile.waves import Wave
from tenantry.clients.caching import cached_per_instance
from tenantry.fleet.errors import bullet_list
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.plan.cluster import RENEWED_WITHIN
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.runner import Intervals, Policy
from tenantry.fleet.schema.windows import Opening, next_opening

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
class SiteStatus:
    """What a site's bulk read shows of one tenant."""

    is_present: bool
    record: str = ""
    surroundings: str = ""
    drift: Sequence[str] = ()
    # The status of each node's machine.
    machines: Mapping[str, str] = field(default_factory=dict)
    # By node, as in `MachineState`.
    remedies: Mapping[str, str] = field(default_factory=dict)
    # The nodes whose machines have data disks.
    holding_data: Collection[str] = ()
    # Why the site's record of the tenant cannot be read. It then does not count as present.
    damage: str = ""
    # If False, `is_present` only repeats the runner's own record, and the machines are static.
    knows_its_tenants: bool = True
    # As in `LiveTenant`.
    ca: str = ""
    serial: int = 0
    # As in `Inventory`.
    due_work: str = ""

    @property
    def shows_nothing(self) -> bool:
        return not (self.is_present or self.damage)


@dataclass(frozen=True)
class Health:
    problems: Sequence[str]
    # The problems that are also drift: controllers that were deleted.
    deleted: Sequence[str] = ()
    # The Nodes that are absent or not Ready. None if the API does not answer.
    unready: Sequence[str] | None = None
    # Whether a hosted control plane has a problem too, which may be why those Nodes are not Ready.
    is_host_failing: bool = False


@dataclass(frozen=True)
class ObservedTenant:
    """Everything that is known of one tenant at one moment."""

    record: TenantRecord
    policy: Policy
    intervals: Intervals
    now: datetime
    marked_for_destroy: bool
    # None if its file is broken or gone.
    inputs: Inputs | None
    file_errors: str
    # "" if it has no stack, and None if the backend does not say.
    stamp: str | None
    # None if the site cannot be read.
    site: SiteStatus | None
    # These make requests or go through all records, so they are called only if they matter.
    # Health is None without a credential.
    check_health: Callable[[], Health | None]
    wave: Callable[[], Wave]
    backup_interval: int | None = None
    # False if it is looked for on every site, and one of them cannot be read.
    all_sites_answer: bool = True
    # False outside its windows, unless the operator has said to go ahead.
    may_disrupt: bool = True
    node_record: NodeRecord = field(default_factory=NodeRecord)

    @property
    def next_window(self) -> Opening | None:
        """Returns the window that its disruptive changes wait for, or None if they need not wait."""
        return None if self.may_disrupt else next_opening(self.policy.windows, self.now)

    @property
    def is_due_in_waves(self) -> bool:
        return self.inputs is not None and waves.is_due(
            self.record, self.inputs, may_disrupt=self.may_disrupt
        )

    @property
    def last_write(self) -> str:
        """Returns a digest that changes when any run changes the tenant, as far as that can be seen."""
        return digest([self.stamp, self.site.record if self.site else ""])

    @property
    def state_was_written(self) -> bool:
        """Says whether the stack is known to have changed since the last run that succeeded."""
        applied = self.record.applied
        return applied is not None and self.stamp is not None and applied.stamp != self.stamp

    @property
    def was_changed_by_another_run(self) -> bool:
        """Says whether its state or its site has been written since, by any but an unfinished scaling."""
        applied, scaling = self.record.applied, self.record.scaling
        if scaling:
            # Such a run has not noted its own writes. With the same files, the doubt costs nothing.
            is_own = self.record.is_scaling and applied is not None and applied.inputs == self.inputs
            return scaling.last_write != self.last_write and not is_own
        return self.state_was_written or bool(
            applied and self.site and self.site.record != applied.site_record
        )

    @property
    def scaling_due(self) -> str:
        """Says what a run that scales it would do, or nothing."""
        applied = self.record.applied
        due = scaling_rules.orders_due(applied.pools, self.node_record) if applied else ""
        return due or ("the last scaling did not succeed" if self.record.scaling else "")

    @property
    def scaling_obstacle(self) -> str:
        """Says why no run can scale it without also applying, or undoing, a change to its files."""
        applied, attempt = self.record.applied, self.record.attempt
        if not (self.site and self.site.is_present):
            return "its site does not show it"
        if applied is None:
            return ""
        if attempt and not attempt.ok:
            # A run of the same files may have written, and has applied nothing else.
            if attempt.goal != applied.inputs.whole and (
                self.was_changed_by_another_run or self.stamp is None
            ):
                return "a change to it is half applied"
        elif self.was_changed_by_another_run:
            return (
                "a scaling is under way, or was killed"
                if self.record.is_scaling
                else "another run has changed it"
            )
        if applied.inputs != self.inputs and not applied.files:
            return "its files have changed, and the former ones were too large to keep"
        return ""

    @property
    @cached_per_instance
    def health(self) -> Health | None:
        return self.check_health()

    @property
    def unready(self) -> dict[str, datetime]:
        """Returns since when each node has been unready.

        The time restarts whenever the runner could not see the node, and when an outside cause ends.
        """
        released = {*self.record.externally_failed} - {*self.externally_failed}
        continuing = {name: since for name, since in self.record.unready.items() if name not in released}
        return {name: continuing.get(name, self.now) for name in self._unready_nodes or ()}

    @property
    def externally_failed(self) -> list[str]:
        if not self._unready_nodes:
            return []
        return externally_failed_among(self._node_health(dict.fromkeys(self._unready_nodes, self.now)))

    @property
    @cached_per_instance
    def healing(self) -> HealingPlan:
        site = self.site
        if not (self.policy.heal and self.record.applied and site and site.is_present):
            return HealingPlan()
        if not (
            self.record.unready or self.record.removing or {"stopped", "gone"} & {*site.machines.values()}
        ):
            return HealingPlan()
        return plan_healing(
            self._node_health(self.unready),
            api_answers=self._unready_nodes is not None,
            last_tried=self.record.last_tried,
            replace_after=self.policy.replace_after,
            now=self.now,
            removing=self.record.removing.node if self.record.removing else None,
        )

    @property
    def drift(self) -> list[str]:
        deleted = self.health.deleted if self.health else ()
        return [*(self.site.drift if self.site else ()), *deleted, *self.record.hidden_drift]

    @property
    def _unready_nodes(self) -> Sequence[str] | None:
        return self.health.unready if self.health else None

    def _node_health(self, unready: Mapping[str, datetime]) -> list[NodeHealth]:
        site, remedies = self.site, self.site.remedies if self.site else {}

        def machine_of(name: str) -> str:
            if site is None or not site.is_present:
                return "unknown"
            return site.machines.get(name, "unlisted") if site.knows_its_tenants else "static"

        return [
            NodeHealth(
                each.name,
                each.is_control_plane,
                machine_of(each.name),
                unready.get(each.name),
                remedies.get(each.name, ""),
                is_host_failing=self.health is not None and self.health.is_host_failing,
                holds_data=site is not None and each.name in site.holding_data,
            )
            for each in (self.record.applied.nodes if self.record.applied else ())
        ]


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
        return "ScalingBlocked", f"It waits, since {obstacle}: {due}. The next run that succeeds does it."
    if record.scaling and record.scaling.error:
        return "ScalingFailed", record.scaling.error
    if record.refused and observed.now < record.refused.at + _REFUSAL_SHOWN:
        return "NoRoom", record.refused.message
    return None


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
