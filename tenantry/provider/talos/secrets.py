"""Makes a cluster's CAs and keys, once. Every other resource of the tenant waits for them.

So this is where a run with the wrong state stops, and a restore of a healthy cluster, before anything has
been written. It is also where a restore that goes ahead is recorded.
"""

from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.talos.config import new_secrets
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.provider.resource import Resource
from tenantry.provider.restore import guard
from tenantry.provider.restore.requests import RestoreRequest
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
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

    @property
    def identifier(self) -> str:
        return self.fingerprint

    def outdated(self, inputs: Properties) -> list[str]:
        request = RestoreRequest(inputs.get("restore_from", ""), inputs.get("restore_id", ""))
        return ["restores"] if request.is_new(self.restores) else []

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        if self.restore_from:
            secrets = self._check_restore(self.recorded_ca, environment, is_state_lost=True)
        else:
            secrets = new_secrets(self.contract)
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
            self._check_restore(self.fingerprint, environment, is_state_lost=False)
        return self.with_fields(restores=self._request.added_to(self.restores))

    @property
    def _request(self) -> RestoreRequest:
        return RestoreRequest(self.restore_from, self.restore_id)

    def _check_restore(self, ca: str, environment: Environment, *, is_state_lost: bool) -> ClusterSecrets:
        """Refuses a backup of another CA, or a healthy etcd. Returns the backup's secrets."""
        with environment.backup_store(self.tenant, self.backups).open(self.restore_from) as backup:
            secrets = backup.secrets
        if ca not in ("", secrets.fingerprint):
            raise TenantryError(
                f"Backup {self.restore_from} is of another cluster than the one that is live, so nothing was "
                "changed."
            )
        if not self.restore_force and (healthy := guard.healthy_member(secrets, self.members, environment)):
            raise guard.refusal(self.tenant, healthy, "changed", is_state_lost=is_state_lost)
        return secrets
