"""All that is known of one tenant at one moment, and what follows from it. Nothing here reads or writes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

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
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.runner import Intervals, Policy
from tenantry.fleet.schema.windows import Opening, next_opening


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
            # Such a run has not noted its own writes. With the same files, it is given the doubt.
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
    def leaving(self) -> set[str]:
        applied = self.record.applied
        return scaling_rules.leaving(applied.pools, self.node_record) if applied else set()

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
        # They need no repair, and their failure says nothing of the others'.
        leaving = self.leaving - {self.record.removing.node} if self.record.removing else self.leaving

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
            if each.name not in leaving
        ]
