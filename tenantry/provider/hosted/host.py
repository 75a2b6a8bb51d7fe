"""Holds a hosted control plane to its management cluster.

The Kubernetes providers wait for this. Once they had another cluster's kubeconfig, a destroy would look
there, and would leave the control plane running with no owner.
"""

from collections.abc import Iterable
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.hosted.ownership import refuse_other_host
from tenantry.clients.kubernetes.identity import is_one_cluster
from tenantry.clients.waiting import Progress
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties


class Host(Resource):
    type_token = "tenantry:hosted:Host"
    advisory = ("management", "is_restoring")

    # The management cluster's kubeconfig.
    management: SecretStr
    tenant: str
    ca: str
    is_restoring: bool = Field(default=False, exclude=True)

    @property
    def identifier(self) -> str:
        return self.tenant

    def check_change(self, inputs: Properties) -> None:
        former, present = self.management.get_secret_value(), inputs["management"].get_secret_value()
        refuse_other_host(former, present, self.tenant, self.ca, is_restoring=inputs["is_restoring"])

    def outdated(self, inputs: Properties) -> list[str]:
        """Another login to the same cluster, such as a pull request's, changes nothing."""
        is_same = is_one_cluster(self.management.get_secret_value(), inputs["management"].get_secret_value())
        return [] if is_same else ["management"]

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        yield Effect("the management cluster has another CA or address from now on", False)

    def create(self, progress: Progress) -> Self:
        return self
