"""Stops a plain `pulumi destroy` of the management cluster while that hosts a control plane.

A destroy runs no program. This resource depends on all that the cluster runs, so it is the first to go.
"""

from contextlib import suppress
from typing import Self

from pydantic import SecretStr

from tenantry.clients.kubernetes.identity import ClusterIdentity
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.provider.resource import Resource


class ManagementGuard(Resource):
    type_token = "tenantry:index:ManagementGuard"

    # That of the cluster's own admin.
    kubeconfig: SecretStr
    tenant: str

    @property
    def identifier(self) -> str:
        return self.tenant

    def create(self, progress: Progress) -> Self:
        return self

    def delete(self, progress: Progress) -> None:
        hosted: set[str] = set()
        # A dead cluster can be destroyed too.
        with suppress(TenantryError), ClusterIdentity(self.kubeconfig.get_secret_value()) as cluster:
            hosted = cluster.hosted_tenants()
        if hosted:
            raise TenantryError(
                f"{self.tenant} hosts the control plane of {', '.join(sorted(hosted))}. Destroy those "
                f"tenants first, and keep `management.hosting` and `managementTenant` in fleet.yaml."
            )
