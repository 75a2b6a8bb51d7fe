"""Decides which replica works on a site. Each has one holder, so its limits need no other coordination."""

import socket
import uuid
from abc import ABC, abstractmethod
from pathlib import Path

import filelock

from tenantry.automation.reconcile.record_store import ClusterRecordStore, FolderRecordStore, RecordStore
from tenantry.clients.clock import Clock
from tenantry.clients.kubernetes.coordination import SharedNamespace
from tenantry.clients.kubernetes.objects import Json
from tenantry.fleet.errors import InputError

# In place of a tenant's name, this asks for a poll of Git.
POLL = "0"
# Before a tenant's name, this says that its node record has changed.
SCALING = "1-"

_REQUEST_PREFIX = "tenantry.request/"


class Lease(ABC):
    @abstractmethod
    def acquire_or_renew(self, seconds: int, takeover_delay: float) -> list[str] | None:
        """Takes or renews the lease, and returns the requests left for its holder, or None if it is not ours.

        A lapsed lease is left for `takeover_delay` seconds more, to a replica that has less to do.
        """

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def leave_request(self, name: str) -> None:
        """Leaves a tenant's name for whichever replica holds the lease."""


class FileLease(Lease):
    """A lock on a file, which the kernel releases however its holder ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # One thread renews it and another releases it. A soft lock would outlive a killed holder.
        self._lock = filelock.FileLock(
            folder / ".lock", thread_local=False, blocking=False, fallback_to_soft=False
        )

    def acquire_or_renew(self, seconds: int, takeover_delay: float) -> list[str] | None:
        try:
            if not self._lock.is_locked:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._lock.acquire()
            for path in (requests := list(self._folder.glob("[!.]*"))):
                path.unlink()
        except filelock.Timeout:
            return None
        except OSError as error:
            self.release()
            raise InputError(f"Cannot use {self._folder}: {error.strerror}.") from None
        return [path.name for path in requests]

    def release(self) -> None:
        self._lock.release()

    def leave_request(self, name: str) -> None:
        (self._folder / name).touch()


class ClusterLease(Lease):
    """A Kubernetes Lease. It lapses by this machine's clock, counted from when it was last seen to change."""

    def __init__(self, namespace: SharedNamespace, name: str, identity: str, clock: Clock) -> None:
        self._namespace, self._name, self._identity, self._clock = namespace, name, identity, clock
        self._last_change: tuple[Json | None, float] = None, 0

    def acquire_or_renew(self, seconds: int, takeover_delay: float) -> list[str] | None:
        lease = self._namespace.lease(self._name) or {"metadata": {"name": self._name}}
        spec, moment = lease.get("spec", {}), self._clock.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec != self._last_change[0]:
            self._last_change = spec, self._clock.monotonic()
        if spec.get("holderIdentity") != self._identity:
            promised = spec.get("leaseDurationSeconds", seconds) if spec.get("holderIdentity") else 0
            if self._clock.monotonic() - self._last_change[1] < promised + takeover_delay:
                return None
            spec = {
                "holderIdentity": self._identity,
                "acquireTime": moment,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        annotations = lease["metadata"].get("annotations", {})
        requests = [key for key in annotations if key.startswith(_REQUEST_PREFIX)]
        metadata = {
            **lease["metadata"],
            "annotations": {key: annotations[key] for key in annotations.keys() - requests},
        }
        renewed = {
            "metadata": metadata,
            "spec": {**spec, "renewTime": moment, "leaseDurationSeconds": seconds},
        }
        return (
            [key.removeprefix(_REQUEST_PREFIX) for key in requests]
            if self._namespace.put_lease(renewed)
            else None
        )

    def release(self) -> None:
        lease = self._namespace.lease(self._name)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            self._namespace.put_lease({**lease, "spec": {**lease["spec"], "holderIdentity": ""}})

    def leave_request(self, name: str) -> None:
        self._namespace.annotate_lease(self._name, f"{_REQUEST_PREFIX}{name}")


def new_identity() -> str:
    return f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"


def lease_for(site: str, records: RecordStore, identity: str, clock: Clock) -> Lease:
    """Returns the site's lease, which is kept in the same place as the records."""
    if isinstance(records, ClusterRecordStore):
        return ClusterLease(records.namespace, f"tenantry-site-{site}", identity, clock)
    assert isinstance(records, FolderRecordStore)
    return FileLease(records.folder / "leases" / site)
