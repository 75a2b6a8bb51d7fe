"""Gathers what is known of a tenant, and says what its conditions are. Nothing here writes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial

from tenantry.automation.reconcile import scaling_rules, waves
from tenantry.automation.reconcile.decision import NoAction, scaling_problem
from tenantry.automation.reconcile.dependencies import Dependencies
from tenantry.automation.reconcile.desired import DesiredFleet
from tenantry.automation.reconcile.node_records import NodeRecords
from tenantry.automation.reconcile.observations import InventoryRead, Observations, site_status
from tenantry.automation.reconcile.observed import Health, ObservedTenant
from tenantry.automation.reconcile.record import Applied, TenantRecord
from tenantry.automation.reconcile.waves import Wave
from tenantry.automation.redaction import Redactor
from tenantry.clients import secrets
from tenantry.clients.encryption import Cipher
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.health.sightings import apart_from_nodes
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.values import is_name
from tenantry.fleet.schema.windows import may_disrupt
from tenantry.sites import kind_of

_MAX_STORED_CHARACTERS = 2000
_WRONG_PASSPHRASE = (
    "The state's passphrase does not open its stored kubeconfig. Use the one that it was made with."
)


class Stores:
    """Holds what lasts from one commit to the next: the records, and the cached reads and credentials."""

    def __init__(self, desired: DesiredFleet, dependencies: Dependencies) -> None:
        self.dependencies = dependencies
        self.records = dependencies.open_records(desired.fleet, desired.runner.backend)
        self.observations = Observations(dependencies.observer, dependencies.clock)
        self.node_records = NodeRecords(dependencies.open_node_records, dependencies.clock)
        self._passphrase = desired.runner.backend.passphrase
        self._cipher: Cipher | None = None
        # For a backend without a passphrase, whose credentials are not stored. Each is as of a run's end.
        self.kubeconfigs: dict[str, tuple[datetime, str]] = {}

    @property
    def cipher(self) -> Cipher | None:
        """Returns the cipher for stored kubeconfigs. A generated passphrase exists only after a first run."""
        with suppress(InputError):
            if self._cipher is None and self._passphrase:
                self._cipher = Cipher(secrets.resolve(self._passphrase, "the passphrase"))
        return self._cipher


@dataclass(frozen=True)
class Freshness:
    """Says how fresh an observation must be. Bulk reads that were started before `since` are repeated."""

    since: float
    # Whether the controllers' pods are looked at too, and nothing is taken from a watch.
    thorough: bool = False
    # How much older a read may be that covers the tenants of all sites, so that their sweeps share one.
    slack: float = 0


class Assessor:
    """Compares one version of the fleet with the records and with what is live."""

    def __init__(self, desired: DesiredFleet, stores: Stores, *, ignores_windows: bool = False) -> None:
        self.desired, self.stores, self.clock = desired, stores, stores.dependencies.clock
        self._ignores_windows = ignores_windows
        # By site: the records and the minute for which the wave was worked out.
        self._waves: dict[str, tuple[Mapping[str, TenantRecord], float, Wave]] = {}

    @cached_property
    def redact(self) -> Redactor:
        return Redactor(self.desired.fleet)

    def sanitize(self, text: str) -> str:
        """Redacts and shortens a text, so that it can go into a record."""
        shown = text and self.redact(text)
        return shown if len(shown) <= _MAX_STORED_CHARACTERS else f"{shown[: _MAX_STORED_CHARACTERS - 3]}..."

    def names(self) -> list[str]:
        """Returns every tenant's name, including those that only a record, a site or `destroy` has."""
        live = (name for _, inventory in self.stores.observations.found() for name in inventory.tenants)
        return sorted(
            {*self.desired.fleet.names(), *self.desired.settings.destroy, *self.stores.records.cached, *live}
        )

    def names_on(self, site: str) -> list[str]:
        records = self.stores.records.cached

        def site_of(name: str) -> str:
            record = records.get(name)
            return record.site if record and record.applied else self.with_location(self.record_of(name)).site

        return [name for name in self.names() if site_of(name) == site]

    def record_of(self, name: str) -> TenantRecord:
        """Returns the tenant's record as it was last read or written, or a blank one."""
        if is_name(name):
            return self.stores.records.cached.get(name) or TenantRecord.blank(name)
        # Nothing is stored under the name of a file that is misnamed.
        errors = self.sanitize("\n".join(map(str, self.desired.fleet.findings.get(name, ()))))
        return TenantRecord.blank(name).with_condition(
            "Synced", False, "InvalidFile", errors, now=self.clock.now()
        )

    def decision_inputs_of(self, name: str) -> object:
        """Returns everything in this version that affects what is done with the tenant, for comparing."""
        desired = self.desired
        errors = (
            desired.fleet.findings_for(name)
            if name in desired.fleet.findings or name in desired.fleet.tenants
            else ()
        )
        policy = desired.settings.policy_for(name)
        shown = [self.redact(str(each)) for each in errors]
        return desired.intent_for(name), policy.drift, policy.windows, shown

    def may_disrupt(self, name: str) -> bool:
        """Says whether a run that begins now may reboot or replace the tenant's nodes."""
        windows = self.desired.settings.policy_for(name).windows
        return self._ignores_windows or may_disrupt(windows, self.clock.now())

    def with_tags(self, record: TenantRecord) -> TenantRecord:
        """Brings the record's tags up to date, if the tenant has a valid file."""
        tenant = self.desired.fleet.tenants.get(record.tenant)
        return record.with_fields(tags=dict(tenant.settings.tags)) if tenant else record

    def with_location(self, record: TenantRecord) -> TenantRecord:
        """Fills in the record's site and id. An edit of the file does not move a tenant that is live."""
        fleet, name = self.desired.fleet, record.tenant
        if record.applied:
            return record
        for site, inventory in self.stores.observations.found():
            if name in inventory.tenants:
                return record.with_fields(site=site, id=inventory.tenants[name].id)
        if tenant := fleet.tenants.get(name):
            return record.with_fields(site=tenant.spec.site, id=tenant.spec.id)
        if record.site:
            return record
        naming = (
            site
            for site, settings in fleet.sites.items()
            if any(each == name for _, each in kind_of(settings).tenants_named(settings))
        )
        return record.with_fields(site=next(naming, min(fleet.sites, default="")))

    def last_read_of(self, record: TenantRecord) -> InventoryRead:
        return self.stores.observations.read_of(self.desired.fleet, record.site, record.tenant)

    def observe(
        self,
        record: TenantRecord,
        freshness: Freshness,
        check_health: Callable[[], Health | None] | None = None,
    ) -> ObservedTenant:
        """Gathers everything that `decide` needs to know of one tenant. By default it asks the cluster."""
        desired, name = self.desired, record.tenant
        # Only the sites can say where such a tenant is.
        asked = desired.fleet.sites if name in desired.settings.destroy and not record.applied else ()
        read = partial(self.stores.observations.inventory_of, desired.fleet)
        answers = [read(site, self.with_location(record), freshness.since) for site in asked]
        fleet, record = desired.fleet, self.with_tags(self.with_location(record))
        # A read from before the end of its last run would show that run's work as drift.
        ended = min(sum(run.started.timestamp() + run.seconds for run in record.runs[:1]), self.clock.time())
        since, shared_since = (
            min(max(freshness.since, ended), self.clock.time()),
            freshness.since - freshness.slack,
        )
        inventory = read(record.site, record, since)
        tenant = fleet.tenants.get(name)
        placed = tenant if tenant and tenant.spec.site == record.site else None
        return ObservedTenant(
            record=record,
            policy=desired.settings.policy_for(name),
            intervals=desired.settings.intervals,
            now=self.clock.now(),
            marked_for_destroy=name in desired.settings.destroy,
            inputs=desired.inputs_of(name),
            file_errors="\n".join(map(str, fleet.findings.get(name, ()))),
            stamp=self.stores.observations.stamp(desired.runner.backend, name, max(shared_since, ended)),
            site=site_status(record, placed, inventory) if inventory else None,
            check_health=check_health or partial(self.health, record, None if freshness.thorough else since),
            wave=lambda: self.wave(record.site),
            backup_interval=fleet.file.backups.every,
            all_sites_answer=None not in answers,
            may_disrupt=self.may_disrupt(name),
            node_record=self._node_record(record, shared_since),
        )

    def orders_due(self, record: TenantRecord) -> str:
        """Says what its node record, as last seen, asks for that no run has done, or nothing."""
        pools = record.applied.pools if record.applied else {}
        return scaling_rules.orders_due(pools, self._node_record(record, since=0))

    def _node_record(self, record: TenantRecord, since: float) -> NodeRecord:
        if record.applied and record.applied.has_node_record:
            return self.stores.node_records.last_seen(self.desired.fleet, record.tenant, since)
        return NodeRecord()

    def with_conditions(self, observed: ObservedTenant, no_action: NoAction) -> TenantRecord:
        """Returns the tenant's record with its conditions brought up to date, for when nothing is run."""
        record = self.with_synced(observed, no_action)
        if no_action.reason in ("Destroyed", "NotFound"):
            return record.with_fields(conditions={"Synced": record.conditions["Synced"]})
        return self.with_drift(self._with_health(record, observed), observed)

    def with_synced(self, observed: ObservedTenant, no_action: NoAction) -> TenantRecord:
        """Returns the record with the condition Synced, and the time of the window that it awaits."""
        record = observed.record
        if record.deferred:
            until = window.start if (window := observed.next_window) else None
            record = record.with_fields(deferred=record.deferred.with_fields(until=until))
        is_applied, message = no_action.reason == "Applied", self.sanitize(no_action.message)
        record = record.with_condition("Synced", is_applied, no_action.reason, message, now=observed.now)
        return self.with_scaled(record, observed)

    def with_scaled(self, record: TenantRecord, observed: ObservedTenant) -> TenantRecord:
        """Returns the record with the condition Scaled, which is there only while it is false."""
        if problem := scaling_problem(observed):
            return record.with_condition(
                "Scaled", False, problem[0], self.sanitize(problem[1]), now=observed.now
            )
        return record.without_condition("Scaled")

    def with_ready(self, record: TenantRecord, problems: Sequence[str] | None, now: datetime) -> TenantRecord:
        """Returns the record with the condition Ready. `problems` is None if there is no credential."""
        if problems is None:
            message = _WRONG_PASSPHRASE if record.applied else ""
            return record.with_condition("Ready", None, "NotChecked", message, now=now)
        message = self.sanitize("\n".join(self.apart_from_leaving(record, problems)))
        return record.with_condition(
            "Ready", not message, "Unhealthy" if message else "Healthy", message, now=now
        )

    def leaving(self, record: TenantRecord) -> set[str]:
        """Returns the nodes that were last seen to be ordered to leave. It never waits."""
        if not (record.applied and record.applied.has_node_record):
            return set()
        return scaling_rules.leaving(record.applied.pools, self.stores.node_records.at_hand(record.tenant))

    def apart_from_leaving(self, record: TenantRecord, problems: Sequence[str]) -> list[str]:
        """Leaves out the nodes that are ordered to leave, which any process may have begun to remove."""
        return apart_from_nodes(problems, self.leaving(record))

    def _with_health(self, record: TenantRecord, observed: ObservedTenant) -> TenantRecord:
        record = self.with_ready(record, observed.health.problems if observed.health else None, observed.now)
        record = record.with_fields(unready=observed.unready, externally_failed=observed.externally_failed)
        if observed.healing.held_back:
            message = self.sanitize(observed.healing.held_back)
            return record.with_condition("Healing", False, "HeldBack", message, now=observed.now)
        return record.without_condition("Healing")

    def with_drift(self, record: TenantRecord, observed: ObservedTenant) -> TenantRecord:
        """Returns the record with the condition Drifted."""
        if observed.site is None:
            error = self.sanitize(self.last_read_of(record).error)
            return record.with_condition("Drifted", None, "SiteUnreadable", error, now=observed.now)
        # Half a run, or a change that is still to come, would look like drift.
        applied = record.applied
        if not (applied and observed.inputs == applied.inputs and record.attempt and record.attempt.ok):
            return record.with_condition("Drifted", None, "NotChecked", now=observed.now)
        drift = observed.drift
        record = record.with_fields(corrected=[each for each in record.corrected if each in drift])
        reason, message = "ChangedByHand" if drift else "InSync", self.sanitize("\n".join(drift))
        return record.with_condition("Drifted", bool(drift), reason, message, now=observed.now)

    def wave(self, site: str) -> Wave:
        """Returns the site's current wave, as of the present records and minute."""
        desired, records, minute = self.desired, self.stores.records.cached, self.clock.time() // 60
        if site not in self._waves or self._waves[site][0] is not records or self._waves[site][1] != minute:
            settings = desired.settings
            members = [
                (record, desired.inputs_of(name))
                for name, record in records.items()
                if record.site == site
                and not settings.policy_for(name).paused
                and name not in settings.destroy
                and record.state not in ("Missing", "Damaged")
            ]
            self._waves[site] = (
                records,
                minute,
                waves.current(
                    members, desired.fleet_digest, settings.waves, settings.canaries, cache(self.may_disrupt)
                ),
            )
        return self._waves[site][2]

    def kubeconfig(self, record: TenantRecord) -> str | None:
        """Returns the tenant's admin kubeconfig: from its record if possible, or else from the state."""
        stores, applied, name = self.stores, record.applied, record.tenant
        if applied is None or self.holds_kubeconfig(applied):
            return self.kubeconfig_at_hand(record)
        # Another process may have renewed the certificates, or replaced the CA.
        if name not in stores.kubeconfigs or stores.kubeconfigs[name][0] != applied.at:
            with suppress(TenantryError):
                stored = self.desired.runner.stored(self.desired.fleet.stand_in(name, record.site, record.id))
                stores.kubeconfigs[name] = applied.at, stored.admin_credential("Kubeconfig") or ""
        return self.kubeconfig_at_hand(record)

    def kubeconfig_at_hand(self, record: TenantRecord) -> str | None:
        """Does the same, but takes the state's as `kubeconfig` last read it, and so never waits."""
        stores, applied, name = self.stores, record.applied, record.tenant
        if applied is None:
            return None
        if self.holds_kubeconfig(applied):
            return stores.cipher.decrypt_text(applied.kubeconfig, name) if stores.cipher else None
        return stores.kubeconfigs[name][1] if name in stores.kubeconfigs else None

    def holds_kubeconfig(self, applied: Applied) -> bool:
        # A fleet that has moved to a secrets provider no longer has the passphrase.
        return bool(applied.kubeconfig and (self.stores.cipher or not self.desired.runner.backend.key_url))

    def health(self, record: TenantRecord, bulk_since: float | None) -> Health | None:
        """Asks the tenant's cluster. Returns None without a credential."""
        if not (record.applied and (kubeconfig := self.kubeconfig(record))):
            return None
        return self.stores.observations.health(self.desired.fleet, record.applied, kubeconfig, bulk_since)
