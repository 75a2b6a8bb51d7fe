"""Runs `doctor`'s checks on a live hosted control plane: its pods, etcd, certificates, signer and tunnel."""

import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.kubernetes.client import Kubernetes, hosting_kubeconfig
from tenantry.clients.kubernetes.health import expected_workloads
from tenantry.clients.kubernetes.inspection import Inspector
from tenantry.clients.talos.pki import TALOS, ClusterSecrets
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, ok, unverified, warning
from tenantry.fleet.health import diagnosis, etcd, hosted_workloads
from tenantry.fleet.health.hosted.certificates import certificates_finding
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.hosted import names
from tenantry.fleet.tenant import Tenant

_SIGNER_SECONDS = 5
_MOST_AGENTS_ASKED = 3


@dataclass(frozen=True)
class HostedDoctor:
    tenant: Tenant[Any]
    secrets: ClusterSecrets
    address: str
    # The operator's, once a run has come so far.
    kubeconfig: str | None

    def findings(self) -> list[Finding]:
        found: list[Finding] = []
        namespace = names.hosting_namespace(self.tenant.name)
        try:
            with Inspector(hosting_kubeconfig(self.tenant)) as management:
                for workload in hosted_workloads.workloads(self.tenant):
                    found += _workload_findings(management, workload)
                files = management.secret_data(namespace, names.CONTROL_PLANE_RELEASE)
            found.append(certificates_finding(self.tenant.name, files, datetime.now(UTC)))
            found += self._etcd()
        except TenantryError as error:
            found.append(unverified("not-checked", f"its hosted control plane: {error}"))
        return [*found, self._signer(), *self._konnectivity()]

    def _etcd(self) -> list[Finding]:
        with HostedEtcd(hosting_kubeconfig(self.tenant), self.tenant.name, self.secrets) as client:
            members = client.members()
        problems = etcd.problems(members, self.tenant.name)
        healthy = ok("etcd", f"every member of etcd is healthy ({len(members)})")
        return [failed("etcd-unhealthy", each) for each in problems] or [healthy]

    def _signer(self) -> Finding:
        """A running worker has its certificate, so only a handshake shows a signer that is cut off."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.secrets.trusted_pem(TALOS))
        context.set_alpn_protocols(["h2"])
        place = f"{self.address}:{names.SIGNER_PORT}"
        try:
            with socket.create_connection((self.address, names.SIGNER_PORT), _SIGNER_SECONDS) as connection:
                context.wrap_socket(connection, server_hostname=self.address).close()
        except ssl.SSLCertVerificationError as error:
            problem = f"{place} has a certificate that no worker would accept: {error.verify_message}"
            return failed("hosted-signer", f"{problem}. Check what the load balancer sends that port to")
        except OSError as error:
            return warning(
                "hosted-signer",
                f"the signer does not answer this machine at {place}: {error}. A worker that cannot reach it "
                "has no Talos API after its next boot; check the load balancer and the firewalls",
            )
        return ok("hosted-signer", f"the signer answers at {place}")

    def _konnectivity(self) -> Iterator[Finding]:
        agents = [each for each in expected_workloads(self.tenant) if each.name == names.KONNECTIVITY_AGENT]
        if not (agents and self.kubeconfig):
            return
        try:
            with Kubernetes(self.kubeconfig) as cluster:
                yield from _workload_findings(cluster, agents[0])
                yield _tunnel_finding(cluster, agents[0])
        except TenantryError as error:
            yield unverified("not-checked", f"konnectivity: {error}")


def _workload_findings(cluster: Kubernetes, workload: Workload) -> list[Finding]:
    found = list(diagnosis.diagnose_controller(workload, cluster.workload(workload), {}))
    return found or [ok("controller", f"{workload} is available")]


def _tunnel_finding(cluster: Kubernetes, agents: Workload) -> Finding:
    """Asks for an agent's log, which the API server can get only from a kubelet, through konnectivity."""
    state = cluster.workload(agents)
    running = [
        (pod.name, container.name)
        for pod in (state.pods if state else ())
        for container in pod.containers
        if container.running_seconds is not None
    ]
    failure = "no agent runs"
    # One may be on a node that has just died.
    for pod, container in running[:_MOST_AGENTS_ASKED]:
        try:
            cluster.log(agents.namespace, pod, container, seconds=1)
        except TenantryError as error:
            failure = str(error)
        else:
            return ok("hosted-tunnel", "the API server reaches a kubelet through konnectivity")
    return failed(
        "hosted-tunnel",
        "the API server reaches no kubelet, so logs, exec and webhooks fail. Check that the workers reach "
        f"port {names.KONNECTIVITY_PORT} of the endpoint: {failure}",
    )
