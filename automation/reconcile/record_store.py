"""Stores the tenants' records in a folder, or in ConfigMaps that replicas share."""

import fcntl
import hashlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from tenantry.automation import private_files
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.clients.kubernetes.coordination import SharedNamespace
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet

# Is given the record that is to be written and the one that it replaces, and returns what to write.
Merge = Callable[[TenantRecord, TenantRecord], TenantRecord]


def keeping_health(own: TenantRecord, stored: TenantRecord) -> TenantRecord:
    """Is the Merge for a writer whose condition Ready may be older than the stored one."""
    if not (own.applied and "Ready" in stored.conditions):
        return own
    return own.with_fields(conditions={**own.conditions, "Ready": stored.conditions["Ready"]})


class RecordStore(ABC):
    # Whether everyone who writes the state writes these too. If not, they may be out of date.
    are_shared = True

    def __init__(self) -> None:
        # The records as last read or written. It is replaced, never changed, so any thread may iterate.
        self.cached: Mapping[str, TenantRecord] = {}
        self._digests: dict[str, int] = {}
        # It is held for each write, and by whoever must not be overtaken by one.
        self.lock = threading.RLock()
        self._loading, self._loaded_at = threading.RLock(), 0.0
        # The tenants that have been read or written since the last load began.
        self._touched: set[str] = set()

    def load(self) -> Mapping[str, TenantRecord]:
        """Reads all records. That takes long, so writes go on meanwhile, and what they wrote is kept."""
        with self._loading:
            with self.lock:
                self._touched.clear()
                known, known_digests = self.cached, dict(self._digests)
            records, digests = {}, {}
            for name, text in self._read_all():
                digests[name] = hash(text)
                is_known = known_digests.get(name) == digests[name]
                records[name] = known[name] if is_known else TenantRecord.decode(name, text)
            with self.lock:
                for name in self._touched:
                    records.pop(name, None)
                    digests.pop(name, None)
                    if name in self.cached:
                        records[name], digests[name] = self.cached[name], self._digests[name]
                self.cached, self._digests = records, digests
                return self.cached

    def load_unless_since(self, moment: float, now: float) -> None:
        """Loads the records, unless a load was started after `moment`."""
        with self._loading:
            if self._loaded_at <= moment:
                self.load()
                self._loaded_at = now

    def get(self, tenant: str) -> TenantRecord:
        with self.lock:
            text = self._read(tenant)
            record = self._decoded(tenant, text)
            self._remember(tenant, record, text)
            return record

    def update(
        self, tenant: str, change: Callable[[TenantRecord], TenantRecord]
    ) -> tuple[TenantRecord, TenantRecord]:
        """Changes a record as it is stored now, and returns it as it was before and as it is after.

        If the record as last read would not change, nothing is read. Another process's write is never undone.
        """
        with self.lock:
            if (before := self.cached.get(tenant)) and change(before) == before:
                return before, before
            text = self._read(tenant)
            after = change(before := self._decoded(tenant, text))
            if text is None or after == before:
                self._remember(tenant, before, text)
                return before, before
            if not self._swap(tenant, text, new_text := after.encode()):
                raise TemporaryError(f"Another process has just written the record of {tenant}.")
            self._remember(tenant, after, new_text)
            return before, after

    def put(self, record: TenantRecord, merge: Merge | None = None) -> None:
        with self.lock:
            if merge:
                record = merge(record, self.get(record.tenant))
            self._write(record.tenant, text := record.encode())
            self._remember(record.tenant, record, text)

    def delete(self, tenant: str) -> None:
        with self.lock:
            self._delete(tenant)
            self._remember(tenant, None, None)

    def follow(self, fleet: Fleet) -> None:  # noqa: B027
        """Logs in with the fleet's current credential, which may have changed."""

    def _decoded(self, tenant: str, text: str | None) -> TenantRecord:
        return (
            self.cached[tenant]
            if self._digests.get(tenant) == hash(text)
            else TenantRecord.decode(tenant, text)
        )

    def _remember(self, tenant: str, record: TenantRecord | None, text: str | None) -> None:
        self._touched.add(tenant)
        if record and text is not None and self.cached.get(tenant) is not record:
            self.cached, self._digests[tenant] = {**self.cached, tenant: record}, hash(text)
        elif text is None and self._digests.pop(tenant, None) is not None:
            self.cached = {name: each for name, each in self.cached.items() if name != tenant}

    @abstractmethod
    def _read_all(self) -> Iterable[tuple[str, str]]:
        """Returns each tenant's name with its record's text."""

    @abstractmethod
    def _read(self, tenant: str) -> str | None: ...

    @abstractmethod
    def _write(self, tenant: str, text: str) -> None: ...

    @abstractmethod
    def _swap(self, tenant: str, before: str, after: str) -> bool:
        """Writes a record and returns True, unless it is no longer `before`."""

    @abstractmethod
    def _delete(self, tenant: str) -> None: ...


class FolderRecordStore(RecordStore):
    def __init__(self, folder: Path, *, are_shared: bool = True) -> None:
        super().__init__()
        self.folder, self.are_shared = folder, are_shared

    def __str__(self) -> str:
        return str(self.folder)

    def _read_all(self) -> Iterable[tuple[str, str]]:
        names = (path.stem for path in self.folder.glob("*.json"))
        return ((name, text) for name in names if (text := self._read(name)) is not None)

    def _read(self, tenant: str) -> str | None:
        try:
            return (self.folder / f"{tenant}.json").read_text(errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def _write(self, tenant: str, text: str) -> None:
        with suppress(OSError):  # the write says why
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with self._locked():
            private_files.write(self.folder / f"{tenant}.json", text)

    def _swap(self, tenant: str, before: str, after: str) -> bool:
        with self._locked():
            if is_same := self._read(tenant) == before:
                private_files.write(self.folder / f"{tenant}.json", after)
        return is_same

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps other processes from writing a record, where the file system can lock a folder."""
        with ExitStack() as stack:
            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(self.folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def _delete(self, tenant: str) -> None:
        (self.folder / f"{tenant}.json").unlink(missing_ok=True)


class ClusterRecordStore(RecordStore):
    def __init__(self, namespace: SharedNamespace) -> None:
        super().__init__()
        self.namespace = namespace

    def __str__(self) -> str:
        return f"namespace {self.namespace.name} of {self.namespace.server}"

    def follow(self, fleet: Fleet) -> None:
        if fleet.file.management:
            self.namespace.use_kubeconfig(kubeconfig_of(fleet.file.management))

    def _read_all(self) -> Iterable[tuple[str, str]]:
        return self.namespace.records()

    def _read(self, tenant: str) -> str | None:
        return self.namespace.record(tenant)

    def _write(self, tenant: str, text: str) -> None:
        self.namespace.put_record(tenant, text)

    def _swap(self, tenant: str, before: str, after: str) -> bool:
        return self.namespace.swap_record(tenant, before, after)

    def _delete(self, tenant: str) -> None:
        self.namespace.delete_record(tenant)


def record_store_of(fleet: Fleet, backend: Backend) -> RecordStore:
    settings, management = fleet.file.runner, fleet.file.management
    if settings.namespace and management:
        return ClusterRecordStore(SharedNamespace(kubeconfig_of(management), settings.namespace))
    if settings.folder:
        return FolderRecordStore(settings.folder)
    if backend.folder:
        return FolderRecordStore((backend.fallback or backend.folder) / ".tenantry")
    name = hashlib.sha256(backend.identity.encode()).hexdigest()[:16]
    return FolderRecordStore(platformdirs.user_data_path("tenantry") / "records" / name, are_shared=False)
