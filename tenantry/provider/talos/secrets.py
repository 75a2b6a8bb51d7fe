"""Makes a cluster's CAs and keys, once. Every other resource of the tenant waits for them.

So this is where a run with the wrong state stops, and a restore of a healthy cluster, before anything has
been written. It is also where a restore that goes ahead is recorded, and where new CAs are stored before any
node is given them.
"""

from collections.abc import Iterable
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Resource
from tenantry.provider.restore import guard
from tenantry.provider.restore.requests import RestoreRequest
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rotation import preparation
from tenantry.provider.wire import Properties


def _how_to_reconnect(tenant: str) -> str:
    return (
        "Nothing was changed. To reconnect, use the backend and passphrase that made the tenant (`state` in "
        f"fleet.yaml, or PULUMI_BACKEND_URL). If the state is lost for good, run: tenantry recover {tenant}\n"
        f"If its etcd is lost too, or a restore did not end, run: tenantry restore {tenant}"
    )


class Secrets(Resource):
    type_token = "tenantry:talos:Secrets"
    advisory = (
        "contract",
        "recorded_ca",
        "backups",
        "restore_from",
        "restore_id",
        "restore_force",
        "members",
        "management",
        "recorded_current_ca",
        "rotate_ca",
        "nodes",
    )
    steady = ("bundle", "fingerprint", "is_from_a_backup", "restores")

    tenant: str
    site: str
    site_address: str
    contract: str
    # The fingerprint in the site's record of the tenant. Empty if there is no record.
    recorded_ca: str
    backups: str = "{}"
    # The backup that this one run restores. They are taken from it, if the state has none.
    restore_from: str = ""
    restore_id: str = ""
    restore_force: bool = False
    # For a restore: the address of each node that may run etcd, by name.
    members: dict[str, str] = Field(default_factory=dict)
    # For the restore of a hosted control plane, in their place: the management cluster's kubeconfig.
    management: SecretStr | None = Field(default=None, exclude=True)
    # The fingerprint of the newest CA in the site's record. Empty if the first was never replaced.
    recorded_current_ca: str = Field(default="", exclude=True)
    # A request for new CAs, which is met once, and for it the route to every node, by name.
    rotate_ca: str = Field(default="", exclude=True)
    nodes: dict[str, str] = Field(default_factory=dict, exclude=True)
    bundle: SecretStr = SecretStr("")
    fingerprint: str = ""
    is_from_a_backup: bool = False
    # Every restore that this stack has begun, oldest first.
    restores: list[str] = Field(default_factory=list)

    @classmethod
    def check_new(cls, inputs: Properties) -> None:
        if inputs["recorded_ca"] and not inputs.get("restore_from"):
            raise TenantryError(
                f"Tenant {inputs['tenant']} is live on its site, but this state does not hold its CA. "
                + _how_to_reconnect(inputs["tenant"])
            )

    def check_change(self, inputs: Properties) -> None:
        # On another site, the VMIDs in this state would be someone else's. A site may change its address.
        has_another_address = {*inputs["site_address"].split()}.isdisjoint(self.site_address.split())
        moved = has_another_address and not inputs["recorded_ca"]
        if inputs["site"] != self.site or moved:
            raise TenantryError(
                f"Tenant {self.tenant} was made on site {self.site} at {self.site_address}, and cannot move, "
                "so nothing was changed. Put `site` and its `endpoint` back. To start again elsewhere, "
                "destroy the tenant first."
            )
        if inputs["recorded_ca"] not in ("", self.fingerprint):
            raise TenantryError(
                f"Tenant {self.tenant} is live with CA {inputs['recorded_ca']}, but this state holds "
                f"CA {self.fingerprint}. {_how_to_reconnect(self.tenant)}"
            )
        if (newest := inputs.get("recorded_current_ca")) and not self._secrets.has_ca(newest):
            raise TenantryError(
                f"The CAs of tenant {self.tenant} have been replaced since this state was written. "
                + _how_to_reconnect(self.tenant)
            )

    @property
    def identifier(self) -> str:
        return self.fingerprint

    def outdated(self, inputs: Properties) -> list[str]:
        request = RestoreRequest(inputs.get("restore_from", ""), inputs.get("restore_id", ""))
        due = {"restores": request.is_new(self.restores), "bundle": self._is_new(inputs.get("rotate_ca", ""))}
        return [name for name, is_due in due.items() if is_due]

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        return preparation.EFFECTS if self._is_new(inputs.get("rotate_ca", "")) else ()

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        if self.restore_from:
            secrets = self._from_backups(environment)
            self._refuse_healthy_etcd(secrets, environment, is_state_lost=True)
        else:
            secrets = environment.new_secrets(self.contract)
            # Its CAs are new already, so a variable that stays set must not replace them in the next run.
            secrets = secrets.with_rotation(self.rotate_ca) if self.rotate_ca else secrets
        return self.with_fields(
            bundle=SecretStr(secrets.text),
            fingerprint=secrets.fingerprint,
            is_from_a_backup=bool(self.restore_from),
            restores=self._request.added_to([]),
        )

    def update(
        self, before: Self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT
    ) -> Self:
        if self._request.is_new(self.restores):
            self._open_backup(self.fingerprint, environment)
            self._refuse_healthy_etcd(self._secrets, environment, is_state_lost=False)
        bundle = self.bundle
        if self._is_new(self.rotate_ca):
            bundle = SecretStr(self._with_new_cas(progress, environment).text)
        return self.with_fields(bundle=bundle, restores=self._request.added_to(self.restores))

    @property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.bundle.get_secret_value())

    @property
    def _request(self) -> RestoreRequest:
        return RestoreRequest(self.restore_from, self.restore_id)

    def _is_new(self, rotation: str) -> bool:
        return bool(rotation) and rotation not in self._secrets.rotations

    def _with_new_cas(self, progress: Progress, environment: Environment) -> ClusterSecrets:
        """Makes new CAs, and backs them up with the old, so that they outlive a state lost at any point."""
        member = preparation.require_ready(self.tenant, self._secrets, self.nodes, environment)
        secrets = self._secrets.replaced_by(environment.new_secrets(self.contract))
        secrets = secrets.with_rotation(self.rotate_ca)
        store = environment.backup_store(self.tenant, self.backups)
        progress(f"saved {store}/{store.take(member, secrets, preparation.OCCASION)}")
        return secrets

    def _from_backups(self, environment: Environment) -> ClusterSecrets:
        """Returns the backup's secrets, or those of a later rotation, so that revoked CAs stay revoked."""
        secrets = self._open_backup(self.recorded_ca, environment)
        store = environment.backup_store(self.tenant, self.backups)
        later = [
            each.name
            for each in store.list_backups()
            if (each.ca, each.occasion) == (secrets.fingerprint[:8], preparation.OCCASION)
            and each.name > self.restore_from
        ]
        if later:
            with store.open(max(later)) as backup:
                secrets = backup.secrets
        if not secrets.has_ca(self.recorded_current_ca):
            raise TenantryError(
                f"The cluster's CAs were replaced after backup {self.restore_from}, and {store} has lost the "
                "backup that was taken then, so nothing was changed. Put that back, or restore a later one."
            )
        return secrets

    def _open_backup(self, ca: str, environment: Environment) -> ClusterSecrets:
        """Returns the backup's secrets, and refuses those of another cluster than the one with this CA."""
        with environment.backup_store(self.tenant, self.backups).open(self.restore_from) as backup:
            secrets = backup.secrets
        if ca not in ("", secrets.fingerprint):
            raise TenantryError(
                f"Backup {self.restore_from} is of another cluster than the one that is live, so nothing was "
                "changed."
            )
        return secrets

    def _refuse_healthy_etcd(
        self, secrets: ClusterSecrets, environment: Environment, *, is_state_lost: bool
    ) -> None:
        if self.restore_force:
            return
        if self.management:
            healthy = guard.healthy_pod(secrets, self.management.get_secret_value(), self.tenant, environment)
        else:
            healthy = guard.healthy_member(secrets, self.members, environment)
        if healthy:
            raise guard.refusal(self.tenant, healthy, "changed", is_state_lost=is_state_lost)
