"""Works out what a hosted control plane was last given, from Helm's record of it."""

import json
from dataclasses import dataclass
from typing import Self

from cryptography import x509
from pydantic import SecretStr

from tenantry.clients.helm.releases import ReleaseId, records_of
from tenantry.clients.hosted.endpoint import EndpointService
from tenantry.clients.hosted.ownership import refuse_strangers_namespace
from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.fleet.health.hosted.certificates import first_expiry
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan
from tenantry.fleet.plan.hosted.names import CONTROL_PLANE_RELEASE
from tenantry.fleet.plan.hosted.values import Values, etcd_pod_digest
from tenantry.provider import hosted
from tenantry.provider.resource import Resource


@dataclass(frozen=True)
class LiveControlPlane:
    plan: ClusterPlan
    # The values that its release was installed with. Empty if there is no release.
    values: Values
    api_answers: bool

    @classmethod
    def read(cls, plan: ClusterPlan, ca: str, *, api_answers: bool) -> Self | None:
        """Returns None unless the tenant is hosted. It refuses the namespace of another cluster."""
        if not plan.tenant.is_hosted:
            return None
        kubeconfig, name = hosting_kubeconfig(plan.tenant), plan.tenant.name
        refuse_strangers_namespace(kubeconfig, name, ca)
        with EndpointService(kubeconfig, name) as management:
            records = records_of(management, ReleaseId(management.namespace, CONTROL_PLANE_RELEASE))
        return cls(plan, records[0].content.get("config", {}) if records else {}, api_answers)

    @property
    def kubernetes(self) -> str | None:
        """The servers' version, which no node shows."""
        return str(self.values["etcd"]["kubernetes"]) if self.values else None

    def as_applied(self, declared: Resource) -> Resource | None:
        """Returns one of its resources as it was last applied, or None if it is yet to be created."""
        match declared:
            case hosted.Endpoint():
                address = self.plan.api_address
                return None if address == UNALLOCATED else declared.with_fields(address=str(address))
            case hosted.Certificates():
                return self._certificates(declared)
            case hosted.Etcd():
                return self._etcd(declared)
            case hosted.Servers():
                is_seen = self.api_answers and self.kubernetes
                return declared.read().with_fields(kubernetes=self.kubernetes) if is_seen else None
        return declared

    def _certificates(self, declared: hosted.Certificates) -> hosted.Certificates:
        """Keeps those that the pods run with, since new ones would restart them."""
        files = self.values.get("files", {})
        if (expires := first_expiry(files)) is None:
            return declared.create(lambda _: None)
        extensions = x509.load_pem_x509_certificate(files["signer.crt"].encode()).extensions
        covered = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return declared.with_fields(
            content=SecretStr(json.dumps(files)),
            expires=expires.isoformat(),
            names=[str(each.value) for each in covered],
        )

    def _etcd(self, declared: hosted.Etcd) -> hosted.Etcd | None:
        """A stack that lacks this resource may start an empty cluster, so only a new tenant's may lack it."""
        if self.plan.never_bootstrapped and not self.api_answers:
            return None
        if not self.values:
            return declared
        return declared.with_fields(
            count=int(self.values["replicas"]),
            kubernetes=self.kubernetes,
            volume_size=int(self.values["volume"]["size"]),
            storage_class=self.values["volume"]["storageClass"],
            pod_digest=etcd_pod_digest(self.values),
        )
