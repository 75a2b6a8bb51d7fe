"""What every `up` does to a hosted etcd before and after the release of its control plane."""

from dataclasses import dataclass

from tenantry.clients.backups import has_recent
from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress
from tenantry.fleet.health.etcd import VolumeSpec
from tenantry.fleet.schema.values import Release, parse_release
from tenantry.provider.hosted import etcd_volumes
from tenantry.provider.hosted.etcd_members import Members
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rollout.steps import Steps

_NOT_ASKED = "etcd could not be asked"


@dataclass(frozen=True)
class EtcdSteps:
    tenant: str
    count: int
    volume: VolumeSpec
    kubernetes: Release
    backups: str
    timeout: int
    progress: Progress
    environment: Environment = DEFAULT_ENVIRONMENT

    def before_release(self, management: str, bundle: str) -> None:
        """Refuses what cannot be done, backs up before an upgrade, and clears the way for the release."""
        secrets, steps = ClusterSecrets(bundle), Steps(self.timeout, self.progress, self.environment)
        with self.environment.hosted_etcd(management, self.tenant, secrets) as etcd:
            steps.retry("etcd's StatefulSet was not replaced", etcd.objects.apply_draft)
            released = steps.retry(_NOT_ASKED, etcd.objects.member_set)
            members = steps.retry(_NOT_ASKED, etcd.members)
            if not members:
                return
            etcd_volumes.refuse_impossible_edit(self.tenant, members, self.count, self.volume)
            is_upgrade = (
                released and released.kubernetes and parse_release(released.kubernetes) < self.kubernetes
            )
            if is_upgrade and any(each.may_have_data for each in members):
                self._back_up(etcd, secrets, steps)
            if self.count == 1:
                etcd_volumes.grow_lone_volume(etcd, members[0], self.volume, steps)
            if released and released.replicas > self.count:
                Members(etcd, self.count, self.volume, steps).shrink()
            etcd_volumes.renew_template(etcd, self.volume, steps)

    def after_release(self, management: str, bundle: str) -> None:
        steps = Steps(self.timeout, self.progress, self.environment)
        with self.environment.hosted_etcd(management, self.tenant, ClusterSecrets(bundle)) as etcd:
            Members(etcd, self.count, self.volume, steps).settle()

    def _back_up(self, etcd: HostedEtcd, secrets: ClusterSecrets, steps: Steps) -> None:
        """Takes one for each upgrade. A retry takes none, but an upgrade that follows a revert does."""
        store = self.environment.backup_store(self.tenant, self.backups)
        occasion = f"upgrade{steps.retry(_NOT_ASKED, etcd.objects.servers_generation)}"
        if not has_recent(store.list_backups(), secrets, occasion, self.environment.clock.now()):
            name = steps.retry(
                "The upgrade did not begin, since no backup was taken",
                lambda: store.take(etcd, secrets, occasion),
            )
            steps.progress(f"saved {store}/{name}")
            steps.reset_deadline()
