"""Issues certificates. Any `up` in the last third of their year renews them."""

import json
from abc import abstractmethod
from datetime import UTC, datetime
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.scaling import certificates
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress
from tenantry.fleet.plan.cluster import LIFETIME, RENEWED_WITHIN
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties


class Credential(Resource):
    secrets: SecretStr
    cluster: str
    content: SecretStr = SecretStr("")
    expires: str = ""

    @abstractmethod
    def _issue(self, secrets: ClusterSecrets, expires: datetime) -> str: ...

    @property
    def identifier(self) -> str:
        return self.cluster

    def outdated(self, inputs: Properties) -> list[str]:
        remaining = datetime.fromisoformat(self.expires) - datetime.now(UTC)
        return ["expires"] if remaining < RENEWED_WITHIN else []

    def create(self, progress: Progress) -> Self:
        expires = datetime.now(UTC).replace(microsecond=0) + LIFETIME
        content = self._issue(ClusterSecrets(self.secrets.get_secret_value()), expires)
        return self.with_fields(content=SecretStr(content), expires=expires.isoformat())


class Kubeconfig(Credential):
    """Holds a kubeconfig with a client certificate for one user."""

    type_token = "tenantry:talos:Kubeconfig"
    endpoint: str
    user: str
    groups: list[str]

    def _issue(self, secrets: ClusterSecrets, expires: datetime) -> str:
        return secrets.kubeconfig(self.cluster, self.endpoint, self.user, self.groups, expires)


class Talosconfig(Credential):
    """Holds a talosconfig with an administrator's client certificate."""

    type_token = "tenantry:talos:Talosconfig"
    # The control plane's own addresses: the VIP is gone just when Talos is needed most.
    endpoints: list[str]
    # Behind NAT, the private address of the node that talosctl asks by default.
    node: str = Field(default="", exclude_if=lambda value: not value)

    def _issue(self, secrets: ClusterSecrets, expires: datetime) -> str:
        return secrets.talosconfig(self.cluster, self.endpoints, expires, self.node)


class AutoscalerCertificates(Credential):
    """Holds, as JSON, the certificates and keys with which the autoscaler and the controller meet.

    No CA of the cluster signs them, since the tenant can use those. New CAs still bring a new pair.
    """

    type_token = "tenantry:talos:AutoscalerCertificates"

    def _issue(self, secrets: ClusterSecrets, expires: datetime) -> str:
        return json.dumps(certificates.issue(self.cluster, expires))
