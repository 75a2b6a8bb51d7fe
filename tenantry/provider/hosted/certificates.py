"""Issues the keys and certificates of a hosted control plane's pods."""

import json
from collections.abc import Iterable
from datetime import datetime

from tenantry.clients.talos import hosted_pki
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.provider.talos.credentials import Credential
from tenantry.provider.wire import Properties


class Certificates(Credential):
    """Its `content` is the chart's value `files`, as JSON."""

    type_token = "tenantry:hosted:Certificates"
    # The addresses and names of the endpoint.
    names: list[str]

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        yield Effect("the control plane gets new certificates, and its pods restart one at a time", False)

    def _issue(self, secrets: ClusterSecrets, expires: datetime) -> str:
        return json.dumps(hosted_pki.issue(secrets, self.names, hosting_namespace(self.cluster), expires))
