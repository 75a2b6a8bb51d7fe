"""Collects Prometheus metrics. Only the holder of a site reports its tenants, so that none appears twice."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tenantry.automation.controller import overview
from tenantry.automation.controller.controller import Controller
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.fleet.schema.site import SiteSettings
from tenantry.sites.inventory import Inventory

Samples = Iterable[tuple[Sequence[str], float]]


class Metrics(Collector):
    def __init__(self, controller: Controller, webhooks: Counter[str]) -> None:
        self._controller, self._webhooks = controller, webhooks

    def collect(self) -> Iterator[Metric]:
        controller, follower = self._controller, self._controller.follower
        held = {site for site, watch in controller.watches.items() if watch.is_held}
        yield from _of_tenants([each for each in overview.records(controller) if each.site in held])
        yield from self._of_sites(held)
        yield _gauge("fetch_timestamp_seconds", "When Git last answered", "", [((), follower.fetched_at)])
        intervals = controller.assessor.desired.settings.intervals
        yield _gauge("fetch_interval_seconds", "How often Git is asked", "", [((), intervals.git)])
        yield _gauge("sweep_interval_seconds", "How often each site is read", "", [((), intervals.sweep)])
        yield _gauge(
            "fleet_valid", "Whether the newest commit is in force", "", [((), not follower.load_error)]
        )
        yield _gauge("queue_length", "Tenants that wait for a worker", "", [((), len(controller.queue))])
        yield _gauge("workers_busy", "Tenants that are being worked on", "", [((), len(controller.jobs))])
        # Prometheus sees no increase in a series that begins at 1, and an alert counts these.
        runs = {(site, "backup", "failed"): 0 for site in controller.watches} | controller.run_counts
        yield _counter("runs", "Runs of Pulumi", "site action outcome", runs.items())
        yield _counter(
            "run_seconds", "Their time", "site action outcome", list(controller.run_seconds.items())
        )
        yield _counter(
            "webhooks", "Deliveries", "outcome", [((key,), n) for key, n in self._webhooks.items()]
        )

    def _of_sites(self, held: set[str]) -> Iterator[Metric]:
        watches, observations = self._controller.watches, self._controller.assessor.stores.observations
        yield _gauge(
            "site_held", "Whether this replica holds the site", "site", [((s,), s in held) for s in watches]
        )
        # A site that has left fleet.yaml is still held, for its tenants' records, but no longer read.
        named = held & self._controller.assessor.desired.fleet.sites.keys()
        read = [((site,), watches[site].last_read_at) for site in named]
        yield _gauge("site_read_timestamp_seconds", "When the site last answered", "site", read)
        yield _counter(
            "sweeps", "Sweeps that ended in time", "site", [((s,), watches[s].sweeps) for s in held]
        )
        yield _counter(
            "sweep_seconds", "Their time", "site", [((s,), watches[s].sweep_seconds) for s in held]
        )
        watched = self._controller.health.watched_tenants()
        yield _gauge(
            "watched_tenants", "Clusters that answer a watch", "site", [((s,), watched[s]) for s in held]
        )
        readable = [
            ((site, tenant), not each.error)
            for site in named
            for tenant, each in observations.tenants_reads(site).items()
        ]
        if readable:
            yield _gauge(
                "project_readable", "Whether the tenant's own credential works", "site tenant", readable
            )
        yield from _of_inventories((site, found) for site, found in observations.found() if site in held)


@dataclass(frozen=True)
class _Family(Collector):
    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


def exposition(registry: Collector) -> bytes:
    """Renders one family at a time. All their lines at once would take several times the memory."""
    return b"".join(generate_latest(_Family(each)) for each in registry.collect())


def _of_inventories(inventories: Iterable[tuple[str, Inventory[SiteSettings]]]) -> Iterable[Metric]:
    """Returns the gauges that each kind of site defines for itself, with all sites in one family."""
    families: dict[str, GaugeMetricFamily] = {}
    for site, inventory in inventories:
        for gauge in inventory.gauges():
            family = GaugeMetricFamily(
                f"tenantry_{gauge.name}", gauge.description, labels=["site", *gauge.labels]
            )
            samples = [((site, *labels), value) for labels, value in gauge.samples]
            _filled(families.setdefault(gauge.name, family), samples)
    return families.values()


def _of_tenants(records: Sequence[TenantRecord]) -> Iterator[Metric]:
    states = [((each.tenant, each.site, each.state), 1) for each in records]
    yield _gauge("tenant_state", "The one word for the tenant", "tenant site state", states)
    conditions = [
        ((each.tenant, each.site, kind, found.status), 1)
        for each in records
        for kind, found in each.conditions.items()
    ]
    yield _gauge("tenant_condition", "Each condition's status", "tenant site type status", conditions)
    tags = [((each.tenant, each.site, *tag), 1) for each in records for tag in each.tags.items()]
    yield _gauge("tenant_tag", "Each of its tags", "tenant site key value", tags)
    deferred = [((each.tenant, each.site), each.deferred) for each in records if each.deferred]
    counts = [(labels, len(each.changes)) for labels, each in deferred]
    yield _gauge("tenant_waiting_changes", "Changes that need a window", "tenant site", counts)
    openings = [(labels, each.until.timestamp()) for labels, each in deferred if each.until]
    yield _gauge("tenant_window_timestamp_seconds", "When that window opens", "tenant site", openings)
    failures = [((each.tenant, each.site), each.attempt.failures) for each in records if each.attempt]
    yield _gauge("tenant_failures", "Runs that failed in a row", "tenant site", failures)
    backups = [((each.tenant, each.site), each.backed_up.timestamp()) for each in records if each.backed_up]
    yield _gauge("tenant_backup_timestamp_seconds", "Of its last scheduled backup", "tenant site", backups)
    applied = [((each.tenant, each.site), each.applied) for each in records if each.applied]
    commits = [((*labels, each.commit), each.at.timestamp()) for labels, each in applied]
    yield _gauge(
        "tenant_applied_timestamp_seconds", "When a run last succeeded", "tenant site commit", commits
    )
    hosted = [(labels, 1) for labels, each in applied if each.is_hosted]
    if hosted:
        yield _gauge(
            "tenant_hosted", "That its control plane is in the management cluster", "tenant site", hosted
        )
    expiries = [(labels, each.expires.timestamp()) for labels, each in applied if each.expires]
    yield _gauge(
        "tenant_certificate_expiry_timestamp_seconds",
        "Of its first client certificate, or those of its hosted control plane",
        "tenant site",
        expiries,
    )


def _gauge(name: str, description: str, labels: str, samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"tenantry_{name}", description, labels=labels.split()), samples)


def _counter(name: str, description: str, labels: str, samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"tenantry_{name}", description, labels=labels.split()), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples:
        family.add_metric(list(map(str, labels)), float(value))
    return family
