"""Runs the program for one tenant, and works out the record that the run leaves. It stores none."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.removal import nodes_digest
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.engine.windows import WindowClosedError
from tenantry.automation.reconcile import applied_files
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import (
    Action,
    at_rest,
)
from tenantry.automation.reconcile.observed import ObservedTenant
from tenantry.automation.reconcile.record import Applied, Attempt, Deferred, TenantRecord
from tenantry.automation.reconcile.scaling_runs import ScalingRun
from tenantry.clients.kubernetes.health import watched_workloads
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.run_variables import EXCUSED_VARIABLE
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant

_DEFERRED_CHANGES_KEPT = 20


@dataclass(frozen=True)
class Applier:
    assessor: Assessor
    recorder: Recorder
    # In place of the node record, for a tenant that has none.
    orders: NodeRecord | None

    def apply(
        self, observed: ObservedTenant, record: TenantRecord, runner: Runner, action: Action
    ) -> TenantRecord:
        """Runs the program, and returns the record of its success."""
        desired, refresh = self.assessor.desired, action is Action.CORRECT
        tenant, drift = desired.fleet.tenant(record.tenant), observed.drift if refresh else []
        before = record.applied
        # Other files or another secrets provider need a look at the state, as for an add-on that is removed.
        has_same_inputs = before and before.inputs == observed.inputs
        record, results = self._up(
            record,
            runner,
            tenant,
            refresh=refresh,
            remake_lost=action is Action.REPLACE,
            clean_stamp=before.stamp if before and has_same_inputs else "",
        )
        applied = Applied.model_validate(
            {
                **results,
                "commit": desired.commit,
                "inputs": observed.inputs,
                "surroundings": observed.site.surroundings if observed.site else "",
                "due_work": observed.site.due_work if observed.site else "",
                "had_windows": bool(observed.policy.windows),
                "files": applied_files.pack(desired.fleet, tenant) if results["pools"] else "",
            }
        )
        now = applied.at
        attempt = (record.attempt or Attempt(goal="")).with_fields(ok=True, failures=0)
        record = record.with_fields(
            site=tenant.spec.site,
            id=tenant.spec.id,
            applied=applied,
            attempt=attempt,
            deferred=self._deferred(observed, self.recorder.deferred) if self.recorder.deferred else None,
            unready={},
            removing=None,
        )
        if refresh or record.refreshed is None:
            record = record.with_fields(refreshed=now, hidden_drift=[], corrected=drift)
            record = record.with_condition("Drifted", False, "InSync", now=now)
        elif action is Action.APPLY and has_same_inputs and observed.site and observed.site.drift:
            record = self._with_remaining_drift(record)
        return self._at_rest(observed, record).with_condition("Ready", True, "Healthy", now=now)

    def scale(self, observed: ObservedTenant, record: TenantRecord, runner: Runner) -> TenantRecord:
        """Runs the program with the files that were last applied, and returns the record of its success.

        It does not wait for earlier nodes that are down, since they may be why more are needed.
        """
        before, name = record.applied, record.tenant
        assert before, "only what was applied is scaled"
        excused = ",".join(each.name for each in before.nodes)
        runner = replace(runner, settings={**runner.settings, EXCUSED_VARIABLE: excused})
        with ExitStack() as folders:
            if before.inputs != observed.inputs:
                fleet = folders.enter_context(applied_files.unpacked(before.files, runner.fleet, name))
                runner = replace(runner, fleet=fleet)
            if before.inputs != observed.inputs or record.deferred:
                runner = replace(runner, may_disrupt=False)
            record, results = self._up(record, runner, runner.fleet.tenant(name), clean_stamp=before.stamp)
        record = record.with_fields(applied=before.with_fields(**results))
        return self.assessor.with_scaled(record, self._afterwards(observed, record))

    def _up(
        self,
        record: TenantRecord,
        runner: Runner,
        tenant: Tenant[SiteSettings],
        *,
        refresh: bool = False,
        remake_lost: bool = False,
        clean_stamp: str,
    ) -> tuple[TenantRecord, dict[str, Any]]:
        """Runs the program. Returns the record, and the fields of `Applied` that say what the run left."""
        stores, scaling = self.assessor.stores, ScalingRun(self.assessor, tenant, record)
        stored, given = scaling.carry_out(
            lambda nodes: replace(runner, node_record=nodes).up(
                tenant, self.recorder, refresh=refresh, remake_lost=remake_lost, clean_stamp=clean_stamp
            ),
            self.orders or NodeRecord(),
        )
        kubeconfig = (
            self._known_kubeconfig(record, stored)
            or runner.stored(tenant).admin_credential("Kubeconfig")
            or ""
        )
        now, plan = self.assessor.clock.now(), self.recorder.plan
        if stores.cipher is None:
            stores.kubeconfigs[tenant.name] = now, kubeconfig
        results = {
            "at": now,
            "site_record": digest(stored.on_site.record),
            "stamp": stored.clean_stamp,
            "endpoint": stored.endpoint,
            "nodes": list(stored.nodes),
            "controllers": watched_workloads(plan.cluster.tenant if plan else tenant),
            "kubeconfig": stores.cipher.encrypt_text(kubeconfig, tenant.name) if stores.cipher else "",
            "expires": stored.expires,
            "nodes_digest": nodes_digest(stored),
            "pools": scaling.settle(given, plan),
        }
        return record.with_fields(scaling=None, writers=[], refused=scaling.last_refusal(given)), results

    def _with_remaining_drift(self, record: TenantRecord) -> TenantRecord:
        """Reads the site again, since a run mends some drift without a refresh, such as a killed run's."""
        afterwards = self.assessor.observe(record, Freshness(self.assessor.clock.time()), lambda: None)
        return self.assessor.with_drift(record, afterwards)

    def _deferred(self, observed: ObservedTenant, changes: Sequence[str]) -> Deferred:
        """Returns what waits for the window. Once it has part of a fleet-wide change, it goes in waves."""
        earlier, shown = observed.record.deferred, list(map(self.assessor.sanitize, changes))
        if len(shown) > _DEFERRED_CHANGES_KEPT:
            shown[_DEFERRED_CHANGES_KEPT:] = [f"and {len(shown) - _DEFERRED_CHANGES_KEPT} more"]
        return Deferred(
            changes=shown, in_waves=observed.is_due_in_waves or bool(earlier and earlier.in_waves)
        )

    def blocked(self, observed: ObservedTenant, error: WindowClosedError) -> TenantRecord:
        """Returns the record of a run that could not begin. That is no failure, and it ends none either."""
        deferred = self._deferred(observed, [*self.recorder.deferred, *error.waiting]).with_fields(
            blocked_goal=observed.inputs.whole if observed.inputs else "", blocked_at=observed.last_write
        )
        return self._at_rest(observed, observed.record.with_fields(deferred=deferred))

    def _at_rest(self, observed: ObservedTenant, record: TenantRecord) -> TenantRecord:
        afterwards = self._afterwards(observed, record)
        return self.assessor.with_synced(afterwards, at_rest(afterwards))

    def _afterwards(self, observed: ObservedTenant, record: TenantRecord) -> ObservedTenant:
        """Orders that have come meanwhile are left out, since the next pass finds them."""
        return replace(observed, record=record, now=self.assessor.clock.now(), node_record=NodeRecord())

    def _known_kubeconfig(self, record: TenantRecord, stored: StoredStack) -> str | None:
        """Returns the record's kubeconfig unless the certificates are new, since decrypting state is slow."""
        before = record.applied
        is_same = before and (before.expires, before.endpoint) == (stored.expires, stored.endpoint)
        return self.assessor.kubeconfig(record) if is_same else None
