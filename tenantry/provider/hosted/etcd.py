"""Gives a hosted etcd its first data: an empty cluster for a new tenant, or else a backup's snapshot.

No member starts a cluster by itself. This resource orders that once, so a stack that has it has had an etcd.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

from pydantic import SecretStr

from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.hosted.ownership import refuse_to_delete_strangers_namespace
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.etcd import MemberState, VolumeSpec
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.schema.values import parse_release
from tenantry.provider.hosted.etcd_members import Members
from tenantry.provider.resource import Resource
from tenantry.provider.restore import requests
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.wire import Properties


class Etcd(Resource):
    type_token = "tenantry:hosted:Etcd"
    advisory = (
        "management",
        "secrets",
        "timeout",
        "backups",
        "restore_from",
        "wiped_for",
        "has_had_data",
        "has_outdated_pods",
    )

    # The management cluster's kubeconfig. Each run brings its own, and only a delete uses the stored one.
    management: SecretStr
    secrets: SecretStr
    cluster: str
    count: int
    timeout: int
    backups: str
    # Whether the site's record, or CAs from a backup, show that the tenant is not new.
    has_had_data: bool
    # The backup that this one run is asked to restore, if any.
    restore_from: str
    # The last restore for which etcd was wiped. Once it is stored here, etcd runs from that backup.
    wiped_for: str
    # These four are for previews. The steps around the release act on what is live.
    kubernetes: str
    volume_size: int
    storage_class: str
    pod_digest: str
    # What the run has seen. A revision can be new with no edit, as after the management cluster's upgrade.
    has_outdated_pods: bool = False

    @property
    def identifier(self) -> str:
        return self.cluster

    def outdated(self, inputs: Properties) -> list[str]:
        if requests.has_new_wipe(inputs, self.wiped_for):
            return ["wiped_for"]
        return ["has_outdated_pods"] if inputs.get("has_outdated_pods") else []

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        count, is_wiped = int(inputs["count"]), requests.has_new_wipe(inputs, self.wiped_for)
        if parse_release(inputs["kubernetes"]) > parse_release(self.kubernetes):
            yield Effect("a backup is taken before the control plane is upgraded", False)
        if count > self.count:
            yield Effect(f"etcd grows to {count} members, one at a time", False)
        elif count < self.count:
            yield Effect("etcd shrinks to one member, and the volumes of the others are deleted", True)
        # Only the claims show whether the larger size took effect, and the run asks them.
        if inputs["volume_size"] < self.volume_size and not is_wiped:
            yield Effect(
                "etcd's volumes cannot shrink, so the run stops if they are above `volumeSize`", False
            )
        has_other_class = inputs["storage_class"] not in ("", self.storage_class)
        if count == 1 and has_other_class and not is_wiped:
            yield Effect(
                "etcd's one volume cannot change its class, so the run stops unless it is of "
                f"{inputs['storage_class']} already",
                False,
            )
        if count > 1 and (has_other_class or inputs["volume_size"] > self.volume_size):
            yield Effect("etcd's volumes are replaced one at a time, each copied from the other two", True)
        elif inputs["pod_digest"] != self.pod_digest or inputs.get("has_outdated_pods"):
            is_alone = count == 1
            how = (
                "restarts, which stops the API for a moment" if is_alone else "restarts one member at a time"
            )
            yield Effect(f"etcd {how}", is_alone)

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        steps = Steps(self.timeout, progress, environment)
        if requests.is_due(self.cluster, self.wiped_for, self.restore_from, ended=""):
            self._restore(steps, environment)
        elif not self.has_had_data:
            with self._etcd(environment) as etcd:
                self._members(etcd, steps).start(
                    "etcd did not start", lambda first: etcd.bootstrap(first.name)
                )
        return self

    def update(
        self, before: Self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT
    ) -> Self:
        if requests.is_due(self.cluster, self.wiped_for, self.restore_from, ended=before.wiped_for):
            self._restore(Steps(self.timeout, progress, environment), environment)
        return self

    def delete(self, progress: Progress) -> None:
        """A plain `pulumi destroy` runs no program. It comes here before the release and the namespace."""
        kubeconfig = self.management.get_secret_value()
        refuse_to_delete_strangers_namespace(kubeconfig, self.cluster, self._secrets.fingerprint)

    @cached_property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.secrets.get_secret_value())

    def _etcd(self, environment: Environment) -> HostedEtcd:
        return environment.hosted_etcd(self.management.get_secret_value(), self.cluster, self._secrets)

    def _members(self, etcd: HostedEtcd, steps: Steps) -> Members:
        return Members(etcd, self.count, VolumeSpec(self.volume_size, self.storage_class), steps)

    def _restore(self, steps: Steps, environment: Environment) -> None:
        """Starts the first member from the snapshot, and the others join it.

        A run that was killed may have done that. Only the mark on the claim tells its work from data that
        outlived the wipe.
        """

        def order(first: MemberState) -> None:
            if first.claim:
                etcd.objects.mark_claim(first.name, first.claim, self.wiped_for)
            steps.progress(f"starting etcd from {self.restore_from}")
            etcd.restore(first.name, backup.snapshot)
            steps.reset_deadline()

        store = environment.backup_store(self.cluster, self.backups)
        with self._etcd(environment) as etcd, store.open(self.restore_from) as backup:
            if backup.secrets.fingerprint != self._secrets.fingerprint:
                raise TenantryError(f"Backup {self.restore_from} is of another cluster.")
            self._members(etcd, steps).start("etcd did not start from the backup", order)
            members = steps.retry("etcd could not be asked", etcd.members)
            if not any(each.claim and each.claim.restore == self.wiped_for for each in members):
                raise TenantryError(
                    f"etcd runs from other data than {self.restore_from}, although its claims were deleted. "
                    "Its storage may give a new claim the folder of an old one. Have it delete the data "
                    f"with the claim, and run: tenantry restore {self.cluster} --force"
                )
            steps.retry("The servers were not restarted", etcd.objects.restart_clients)
