"""Wipes a hosted etcd for a restore. It deletes the claims and pods, and new ones take their place."""

from pydantic import Field, SecretStr

from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.fleet.health.etcd import Condition, MemberState
from tenantry.provider.restore import guard
from tenantry.provider.restore.wipe import START_SECONDS, Wipe
from tenantry.provider.rollout.environment import Environment
from tenantry.provider.rollout.steps import Steps


class EtcdWipe(Wipe):
    type_token = "tenantry:hosted:EtcdWipe"
    advisory = (*Wipe.advisory, "management")
    place = "member's volume"

    # The management cluster's kubeconfig. Each run brings its own, so none is stored here.
    management: SecretStr = Field(default=SecretStr(""), exclude=True)

    def _is_intact(self, environment: Environment) -> bool:
        with self._etcd(environment) as etcd:
            members = etcd.members()
        has_begun = any(each.has_deleted_claim for each in members)
        return any(each.is_healthy for each in members) and not has_begun

    def _wipe(self, steps: Steps, environment: Environment) -> None:
        with self._etcd(environment) as etcd:
            members = steps.retry("Nothing was wiped, since etcd could not be asked", etcd.members)
            if not self.restore_force and any(each.may_have_data for each in members):
                members = self._require_all_down(etcd, steps)
            steps.reset_deadline()
            steps.progress("wiping etcd")
            former = {each.claim.uid for each in members if each.claim}
            steps.wait("etcd was not wiped", lambda: _delete_data(etcd, former))
            # The steps before the release take a silent member for one with data. That release may also be
            # what lets it start, so this must not fail.
            steps.wait_briefly(
                START_SECONDS, lambda: [each.problem for each in etcd.members() if not each.is_empty]
            )

    def _require_all_down(self, etcd: HostedEtcd, steps: Steps) -> list[MemberState]:
        """Gives etcd time to start, and returns only once each member is known to be down.

        Silence is no such answer: one fault on the way silences every member.
        """
        members: list[MemberState] = []

        def silent() -> list[str]:
            members[:] = etcd.members()
            if healthy := next((each.name for each in members if each.is_healthy), None):
                raise guard.refusal(self.cluster, healthy, "wiped", is_state_lost=self.is_from_a_backup)
            return [
                f"{each.problem}. If it never will answer, delete its claim and its pod, or use --force"
                for each in members
                if each.condition is Condition.SILENT and not each.has_deleted_claim
            ]

        steps.wait_briefly(START_SECONDS, lambda: silent() or ["making sure that etcd stays down"])
        steps.wait("Nothing was wiped, since a member did not answer", silent)
        return members

    def _etcd(self, environment: Environment) -> HostedEtcd:
        return environment.hosted_etcd(self.management.get_secret_value(), self.cluster, self._secrets)


def _delete_data(etcd: HostedEtcd, former_claims: set[str]) -> list[str]:
    """Deletes what may hold data, and returns what is not gone yet.

    That includes a new member that has joined the former cluster in its last moments.
    """
    doomed = [
        each
        for each in etcd.objects.members(0)
        if (each.claim and each.claim.uid in former_claims) or (each.pod and each.pod.is_prepared)
    ]
    # Every claim goes before any pod, or a pod's successor would find its data again.
    for each in doomed:
        if each.claim and not each.claim.is_deleted:
            former_claims.add(each.claim.uid)
            etcd.objects.delete_claim(each.name, each.claim)
    for each in doomed:
        if each.pod and not each.pod.is_deleted:
            etcd.objects.delete_pod(each.name, each.pod)
    return [f"{each.name} is still there: if its node is down for good, delete that Node" for each in doomed]
