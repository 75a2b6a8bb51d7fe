"""Manages the tenant's namespace, whose labels are the site's record of the tenant.

The Kubernetes plugin would write over a newer record, and would delete the volumes with the namespace.
"""

from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties
from tenantry.sites.cloud.plan.marks import BOOTSTRAPPED, CA, SERIAL
from tenantry.sites.kubevirt import state
from tenantry.sites.kubevirt.api import namespaces
from tenantry.sites.kubevirt.api.client import connect_in_provider
from tenantry.sites.kubevirt.plan.objects import Json, labels_in, namespace_of
from tenantry.sites.kubevirt.plan.record import Record
from tenantry.sites.state import OutdatedStateError, refuse_outdated_state


class Namespace(Resource):
    type_token = state.NAMESPACE
    advisory = ("bootstrapped", "has_record", "is_bound")

    tenant: str
    # The `steady_labels` of the `Record`.
    labels: dict[str, str]
    serial: int
    # That of the cluster in which it was last written.
    host_identity: str
    # What a new record says. Afterwards only the rollout writes that label.
    bootstrapped: bool = False
    # What the plan has seen.
    has_record: bool = False
    is_bound: bool = False

    @property
    def identifier(self) -> str:
        return namespace_of(self.tenant)

    def check_change(self, inputs: Properties) -> None:
        # A refresh passes the inputs of the last run, which may have been the one that made the record.
        if not (inputs["has_record"] or self._live_record()):
            labels = " ".join(f"{key}={value}" for key, value in self._all_labels("true").items())
            raise TenantryError(
                f"The host cluster has no record of {self.tenant} in {self.identifier}, so nothing was "
                "changed. Check the site's `kubeconfig`, or finish a destroy that was begun. If the "
                "namespace was deleted, its volumes are lost; to get new VMs, have the host cluster's "
                f"administrator run: kubectl create namespace {self.identifier}; "
                f"kubectl label namespace {self.identifier} {labels}"
            )

    def outdated(self, inputs: Properties) -> list[str]:
        return [] if inputs["is_bound"] else ["is_bound"]

    def create(self, progress: Progress) -> Self:
        return self._write(None, progress)

    def update(self, before: Self, progress: Progress) -> Self:
        return self._write(before, progress)

    def read(self) -> Self:
        """Stays in the state even if it is gone, so that no run makes an empty one unasked."""
        record = self._live_record()
        return self.with_fields(labels=record.steady_labels(), serial=record.mark.serial) if record else self

    def delete(self, progress: Progress) -> None:
        with connect_in_provider() as api:
            namespaces.require_same_host(api, self.tenant, self.host_identity)
            if record := self._record_in(namespaces.find_own(api, self.tenant)):
                self._require_same_cluster(record)
            namespaces.vacate(api, self.tenant, progress)

    def _live_record(self) -> Record | None:
        with connect_in_provider() as api:
            return self._record_in(namespaces.find_own(api, self.tenant))

    def _record_in(self, namespace: Json | None) -> Record | None:
        return Record.of(labels_in(namespace), self.tenant) if namespace else None

    def _write(self, before: Self | None, progress: Progress) -> Self:
        with connect_in_provider() as api:
            namespaces.await_deletion(api, self.tenant, progress)
            live = namespaces.find_own(api, self.tenant)
            if record := self._record_in(live):
                self._require_current(record, before)
            bootstrapped = record.mark.bootstrapped if record else self.bootstrapped
            namespaces.write(api, self.tenant, live, self._all_labels(str(bootstrapped).lower()))
            namespaces.bind_provisioner(api, self.tenant, progress)
        return self

    def _require_current(self, live: Record, before: Self | None) -> None:
        """A run from another copy of the state may have come between the plan and this write."""
        self._require_same_cluster(live)
        refuse_outdated_state(self.tenant, self.serial, live.mark.serial)
        known = [each.labels for each in (self, before) if each]
        if live.mark.serial == self.serial and live.steady_labels() not in known:
            raise OutdatedStateError(self.tenant, f"another run has given the site serial {self.serial}")

    def _require_same_cluster(self, live: Record) -> None:
        if live.mark.ca not in ("", self.labels.get(CA)):
            raise TenantryError(f"{self.identifier} holds a cluster with another CA, so it was not touched.")

    def _all_labels(self, bootstrapped: str) -> dict[str, str]:
        return {**self.labels, SERIAL: str(self.serial), BOOTSTRAPPED: bootstrapped}
