"""Keeps the newest version of the fleet loaded."""

import itertools
import shutil
import weakref
from collections.abc import Callable
from pathlib import Path

from tenantry.automation.controller.logs import EventLog
from tenantry.automation.controller.sources import Source
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.backend import is_ephemeral
from tenantry.automation.reconcile.assessor import Assessor, Stores
from tenantry.automation.reconcile.dependencies import Dependencies
from tenantry.automation.reconcile.desired import DesiredFleet
from tenantry.automation.terminal import counted
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import Fleet, Origin, load_fleet


class Follower:
    def __init__(
        self,
        source: Source,
        home: Path,
        scratch: Path,
        log: EventLog,
        make_runner: Callable[[Fleet], Runner],
        dependencies: Dependencies,
    ) -> None:
        """Loads the first version. Unlike a later one, it raises if it cannot be used."""
        self.source, self._home, self._scratch, self._log = source, home, scratch, log
        self.clock, self._make_runner = dependencies.clock, make_runner
        self._numbers = itertools.count()
        # When the last successful poll was started.
        self.fetched_at = self.clock.time()
        # Why the newest version is not in force. While a broken one is the newest, nothing is run.
        self.fetch_error = self.load_error = ""
        self._version = source.newest(scratch)
        desired = self._load(self._version, None)
        if notice := desired.runner.backend.notice:
            log.warning(notice, event="state")
        desired.runner.backend.prepare()
        self.stores = Stores(desired, dependencies)
        if not self.stores.records.are_shared and is_ephemeral():
            raise InputError(
                "The records and Leases would be lost with this container, and no replica would see them. "
                "Set `runner.namespace` in fleet.yaml."
            )
        self.stores.records.load()
        self.assessor = self._activate(desired)

    def poll(self) -> None:
        """Fetches the newest version, and puts it in force if it loads."""
        started = self.clock.time()
        try:
            version, self.fetch_error = self.source.newest(self._scratch), ""
        except TenantryError as error:
            self.fetch_error = self.assessor.redact(str(error))
        self._log.track_error("fetch", self.fetch_error)
        if self.fetch_error:
            return
        if version != self._version or self.load_error or self.assessor.desired.has_stale_secrets:
            self._switch_to(version)
        self.fetched_at = started

    def _switch_to(self, version: str) -> None:
        try:
            desired = self._load(version, self.assessor.desired.fleet)
            if _startup_settings(desired) != _startup_settings(self.assessor.desired):
                raise InputError("`state`, or where the records are, has changed. That takes a restart.")
            self.stores.records.follow(desired.fleet)
            self.assessor, self.load_error = self._activate(desired), ""
        except TenantryError as error:
            self.load_error = f"Nothing is applied until this is mended. {self.assessor.redact(str(error))}"
        self._version = version
        self._log.track_error("fleet-file", self.load_error)

    def _load(self, version: str, earlier: Fleet | None) -> DesiredFleet:
        folder = self._scratch / f"fleet-{next(self._numbers)}"
        try:
            self.source.export(version, self._scratch, folder)
            fleet = self._read(folder, earlier)
            runner = self._make_runner(fleet)
        except TenantryError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise InputError(str(error).replace(f"{folder}/", "")) from None
        desired = DesiredFleet(runner, version if self.source.is_git else "")
        # The folder lasts for as long as any run holds this version.
        weakref.finalize(desired, shutil.rmtree, folder, ignore_errors=True)
        return desired

    def _read(self, folder: Path, earlier: Fleet | None) -> Fleet:
        if not any(folder.glob("fleet.y*ml")):
            raise InputError(f"There is no fleet.yaml in {self.source}. See --fleet, --branch and --path.")
        return load_fleet(folder, Origin(home=self._home), earlier=earlier)

    def _activate(self, desired: DesiredFleet) -> Assessor:
        assessor = Assessor(desired, self.stores)
        self._log.redact = assessor.redact
        count = len(desired.fleet.names())
        self._log.info(
            f"{counted(count, 'tenant file')} at {desired.commit[:8] or 'a new version'}",
            event="fleet",
            commit=desired.commit,
        )
        return assessor


def _startup_settings(desired: DesiredFleet) -> object:
    """Returns the settings that cannot change without a restart."""
    return desired.runner.backend.identity, desired.settings.folder, desired.settings.namespace
