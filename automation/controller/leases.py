"""Who works on a site. One replica holds each, so caps and capacity need no other coordination."""

import socket
import time
import uuid
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from pathlib import Path

import filelock

from tenantry.automation.reconcile.record_store import ClusterRecordStore, FolderRecordStore, RecordStore
from tenantry.clients.kubernetes.coordination import SharedNamespace
from tenantry.clients.kubernetes.objects import Json
from tenantry.fleet.errors import InputError

# In place of a tenant's name, this asks for a look at Git.
POLL = "0"

_ASKED = "tenantry.request/"


class Lease(ABC):
    @abstractmethod
    def keep(self, seconds: int, patience: float) -> list[str] | None:
        """Take or renew it, and return what was asked of its holder. None if it is not ours.

        One that has lapsed is left for `patience` seconds more, to a replica that has less to do.
        """

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def ask(self, name: str) -> None:
        """Leave a tenant's name for whoever holds it."""


class FileLease(Lease):
    """A lock on a file, which the kernel releases however its holder ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # One thread renews it and another releases it. A soft lock would outlive a killed holder.
        self._lock = filelock.FileLock(
            folder / ".lock", thread_local=False, blocking=False, fallback_to_soft=False
        )

    def keep(self, seconds: int, patience: float) -> list[str] | None:
        try:
            if not self._lock.is_locked:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._lock.acquire()
            for path in (asked := list(self._folder.glob("[!.]*"))):
                path.unlink()
        except filelock.Timeout:
            return None
        except OSError as error:
            self.release()
            raise InputError(f"Cannot use {self._folder}: {error.strerror}.") from None
        return [path.name for path in asked]

    def release(self) -> None:
        self._lock.release()

    def ask(self, name: str) -> None:
        (self._folder / name).touch()


class ClusterLease(Lease):
    """It lapses by this machine's own clock, counted from when it was last seen to change."""

    def __init__(self, namespace: SharedNamespace, name: str, identity: str) -> None:
        self._namespace, self._name, self._identity = namespace, name, identity
        self._seen: tuple[Json | None, float] = None, 0

    def keep(self, seconds: int, patience: float) -> list[str] | None:
        lease = self._namespace.lease(self._name) or {"metadata": {"name": self._name}}
        spec, moment = lease.get("spec", {}), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        if spec.get("holderIdentity") != self._identity:
            promised = spec.get("leaseDurationSeconds", seconds) if spec.get("holderIdentity") else 0
            if time.monotonic() - self._seen[1] < promised + patience:
                return None
            spec = {
                "holderIdentity": self._identity,
                "acquireTime": moment,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        notes = lease["metadata"].get("annotations", {})
        asked = [key for key in notes if key.startswith(_ASKED)]
        metadata = {**lease["metadata"], "annotations": {key: notes[key] for key in notes.keys() - asked}}
        renewed = {
            "metadata": metadata,
            "spec": {**spec, "renewTime": moment, "leaseDurationSeconds": seconds},
        }
        return [key.removeprefix(_ASKED) for key in asked] if self._namespace.put_lease(renewed) else None

    def release(self) -> None:
        lease = self._namespace.lease(self._name)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            self._namespace.put_lease({**lease, "spec": {**lease["spec"], "holderIdentity": ""}})

    def ask(self, name: str) -> None:
        self._namespace.annotate_lease(self._name, f"{_ASKED}{name}")


def new_identity() -> str:
    return f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"


def lease_for(site: str, records: RecordStore, identity: str) -> Lease:
    """It is kept where the records are."""
    if isinstance(records, ClusterRecordStore):
        return ClusterLease(records.namespace, f"tenantry-site-{site}", identity)
    assert isinstance(records, FolderRecordStore)
    return FileLease(records.folder / "leases" / site)
