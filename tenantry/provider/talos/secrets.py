"""Makes a cluster's CAs and keys, once. Every other resource of the tenant waits for them.

So this is where a run with the wrong state stops, before anything has been written.
"""

from typing import Self

from pydantic import SecretStr

from tenantry.clients.backups import BackupStore
from tenantry.clients.talos.config import new_secrets
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.backups import Backups
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties

_HOW_TO_RECONNECT = (
    "Nothing was changed. To reconnect, use the backend and passphrase that made the tenant (`state` in "
    "fleet.yaml, or PULUMI_BACKEND_URL), or restore its stack with `pulumi stack import`. "
    "If the state is lost for good, see docs/troubleshooting.md."
)


class Secrets(Resource):
    type_token = "tenantry:talos:Secrets"
    advisory = ("contract", "recorded_ca", "backups", "restore_from")
    steady = ("bundle", "fingerprint", "is_from_a_backup")

    tenant: str
    site: str
    site_address: str
    contract: str
    # The fingerprint in the site's record of the tenant. Empty if there is no record.
    recorded_ca: str
    backups: str = "{}"
    # The backup to take them from, if the state has none.
    restore_from: str = ""
    bundle: SecretStr = SecretStr("")
    fingerprint: str = ""
    is_from_a_backup: bool = False

    @classmethod
    def check_new(cls, inputs: Properties) -> None:
        if inputs["recorded_ca"] and not inputs.get("restore_from"):
            raise TenantryError(
                f"Tenant {inputs['tenant']} is live on its site, but this state does not hold its CA. "
                + _HOW_TO_RECONNECT
            )

    def check_change(self, inputs: Properties) -> None:
        # On another site, the VMIDs in this state would be someone else's. A site may change its address.
        moved = inputs["site_address"] != self.site_address and not inputs["recorded_ca"]
        if inputs["site"] != self.site or moved:
            raise TenantryError(
                f"Tenant {self.tenant} was made on site {self.site} at {self.site_address}, and cannot move, "
                "so nothing was changed. Put `site` and its `endpoint` back. To start again elsewhere, "
                "destroy the tenant first."
            )
        if inputs["recorded_ca"] not in ("", self.fingerprint):
            raise TenantryError(
                f"Tenant {self.tenant} is live with CA {inputs['recorded_ca']}, but this state holds "
                f"CA {self.fingerprint}. {_HOW_TO_RECONNECT}"
            )

    @property
    def identifier(self) -> str:
        return self.fingerprint

    def create(self, progress: Progress) -> Self:
        secrets = self._restored() if self.restore_from else new_secrets(self.contract)
        return self.with_fields(
            bundle=SecretStr(secrets.text),
            fingerprint=secrets.fingerprint,
            is_from_a_backup=bool(self.restore_from),
        )

    def update(self, before: Self, progress: Progress) -> Self:
        return self

    def _restored(self) -> ClusterSecrets:
        with BackupStore(Backups.model_validate_json(self.backups), self.tenant).open(
            self.restore_from
        ) as backup:
            if self.recorded_ca not in ("", backup.secrets.fingerprint):
                raise TenantryError(
                    f"Backup {self.restore_from} is of another cluster than the one that is live."
                )
            return backup.secrets
