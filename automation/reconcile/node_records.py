"""The tenants' node records, as the runner last saw them."""

import threading
from collections.abc import Callable
from contextlib import suppress

from tenantry.automation.reconcile.observations import CachedRead
from tenantry.clients.clock import Clock
from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.clients.scaling.store import Change, NodeRecordStore
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.scaling.record import NodeRecord


class NodeRecords:
    """Reads and writes them over one connection, which it opens only when a tenant has a scaled pool."""

    def __init__(self, open_store: Callable[[str], NodeRecordStore], clock: Clock) -> None:
        self._open_store, self._lock = open_store, threading.Lock()
        self._store: NodeRecordStore | None = None
        self._listing: CachedRead[None] = CachedRead(clock)
        self._seen: dict[str, NodeRecord] = {}

    def get(self, fleet: Fleet, tenant: str) -> NodeRecord:
        record = self._seen[tenant] = self._store_of(fleet).get(tenant)
        return record

    def update(self, fleet: Fleet, tenant: str, change: Change) -> NodeRecord:
        record = self._seen[tenant] = self._store_of(fleet).update(tenant, change)
        return record

    def last_seen(self, fleet: Fleet, tenant: str, since: float) -> NodeRecord:
        """Lists all records, unless that was done after `since`. What cannot be read stays as it was."""
        self._listing.get(since, lambda: self._list(fleet))
        return self.at_hand(tenant)

    def at_hand(self, tenant: str) -> NodeRecord:
        """Returns the record as it was last seen, and so never waits."""
        return self._seen.get(tenant, NodeRecord())

    def _list(self, fleet: Fleet) -> None:
        before, listed = dict(self._seen), {}
        for tenant, text in self._store_of(fleet).texts().items():
            with suppress(TenantryError):  # the tenant's next run says why
                listed[tenant] = NodeRecord.decode(tenant, text)
        for tenant in {*before, *listed}:
            # What was read or written meanwhile is newer.
            if self._seen.get(tenant) is before.get(tenant):
                self._seen[tenant] = listed.get(tenant, NodeRecord())

    def _store_of(self, fleet: Fleet) -> NodeRecordStore:
        if fleet.file.management is None:
            raise InputError("The node records are in the management cluster. Put `management` back.")
        kubeconfig = kubeconfig_of(fleet.file.management)
        with self._lock:
            store = self._store = self._store or self._open_store(kubeconfig)
            store.use_kubeconfig(kubeconfig)
            return store
