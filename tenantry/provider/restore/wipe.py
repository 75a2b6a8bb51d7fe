"""Wipes etcd for a restore, once. Only a stack that has been asked for a restore has such a resource."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar, Self

from pydantic import SecretStr

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import WARNING, Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Resource
from tenantry.provider.restore.requests import RestoreRequest, unfinished
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.wire import Properties

# How long etcd may take to show as healthy on members that have only just started.
START_SECONDS = 60


class Wipe(Resource):
    # Only a request calls for an update.
    advisory: ClassVar[tuple[str, ...]] = (
        *("secrets", "cluster", "timeout", "backups", "is_from_a_backup"),
        *("restores", "restore_from", "restore_id", "restore_force"),
    )

    # Where etcd runs, in a preview's words.
    place: ClassVar[str]

    secrets: SecretStr
    cluster: str
    timeout: int
    backups: str
    is_from_a_backup: bool
    # The requests that `Secrets` has recorded, oldest first. Only the last can still lead to a wipe.
    restores: list[str]
    # What this one run asks for.
    restore_from: str
    restore_id: str
    restore_force: bool
    # The last request for which etcd was wiped. Empty if there is none.
    wiped_for: str = ""
    wiped_at: float = 0

    @property
    def identifier(self) -> str:
        return self.cluster

    def outdated(self, inputs: Properties) -> list[str]:
        request = RestoreRequest(inputs["restore_from"], inputs["restore_id"])
        # In a preview, `Secrets` has not recorded this run's request, and its outputs may be unknown.
        history = request.added_to(
            inputs["restores"] if isinstance(inputs["restores"], list) else self.restores
        )
        is_due = request.means(history[-1]) and history[-1] != self.wiped_for
        return ["restores"] if is_due or history != self.restores else []

    @classmethod
    def forecast_new(cls, inputs: Properties) -> Iterable[Effect]:
        if backup := inputs["restore_from"]:
            unless = "even if it is healthy" if inputs["restore_force"] else "unless it is healthy"
            loss = f"all that the cluster has stored since {backup} is lost"
            yield Effect(f"etcd is wiped on every {cls.place}, {unless}, and {loss}", True)
            yield Effect("each node whose pod subnet the restore changes is rebooted", True)

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        return self.forecast_new(inputs)

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        last = self.restores[-1]
        if last == self.wiped_for:
            return self
        if RestoreRequest(self.restore_from, self.restore_id).means(last):
            self._require_backup(environment)
            self._wipe(Steps(self.timeout, progress, environment), environment)
            return self.with_fields(wiped_for=last, wiped_at=environment.clock.time())
        # An earlier run was refused, or ended at some point before the last member was wiped.
        if not self._is_intact(environment):
            raise unfinished(self.cluster, last)
        backup = RestoreRequest.parse(last).backup
        progress(f"{WARNING}the restore of {backup} did not take place: etcd is healthy, and keeps its data")
        return self

    def update(
        self, before: Self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT
    ) -> Self:
        return self.with_fields(wiped_for=before.wiped_for, wiped_at=before.wiped_at).create(
            progress, environment
        )

    @cached_property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.secrets.get_secret_value())

    def _require_backup(self, environment: Environment) -> None:
        """Reads all of it, so that no member is wiped for a snapshot that is damaged."""
        with environment.backup_store(self.cluster, self.backups).open(self.restore_from) as backup:
            if backup.secrets.fingerprint != self._secrets.fingerprint:
                raise TenantryError(
                    f"Backup {self.restore_from} is of another cluster, so nothing was wiped."
                )

    @abstractmethod
    def _is_intact(self, environment: Environment) -> bool:
        """Says whether etcd is healthy, so that no wipe can have got far."""

    @abstractmethod
    def _wipe(self, steps: Steps, environment: Environment) -> None:
        """Wipes every member. Unless it is forced, it first makes sure that none is healthy."""
