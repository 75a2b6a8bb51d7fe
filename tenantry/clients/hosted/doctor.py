"""Runs `doctor`'s checks on a live hosted control plane: its pods, etcd, certificates, signer and tunnel."""

import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.hosted.readiness import verified
from tenantry.clients.kubernetes import response_limits
from tenantry.clients.kubernetes.client import Kubernetes, hosting_kubeconfig
from tenantry.clients.kubernetes.health import expected_workloads
from tenantry.clients.kubernetes.inspection import Inspector
from tenantry.clients.kubernetes.objects import one_line
from tenantry.clients.talos.pki import TALOS, ClusterSecrets
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, ok, unverified, warning
from tenantry.fleet.health import diagnosis, etcd, hosted_workloads
from tenantry.fleet.health.hosted.certificates import certificates_finding
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.hosted import names
from tenantry.fleet.tenant import Tenant

_SIGNER_SECONDS = 5


class _Tunnel(Kubernetes):
    def failure_to_reach(self, node: str) -> str | None:
        """Asks a kubelet by way of the API server, which has only konnectivity to reach it by."""
        with self._request(f"reach the kubelet of {node}"):
            path = f"/api/v1/nodes/{quote(node, safe='')}/proxy/healthz"
            reply = response_limits.http_client_of(self._client).get(path)
        # Any other answer is the kubelet's own.
        return one_line(reply.text) if reply.is_server_error else None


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
            with _Tunnel(self.kubeconfig) as cluster:
                yield from _workload_findings(cluster, agents[0])
                if node := next((name for name, each in cluster.nodes().items() if each.ready), None):
                    yield verified("konnectivity", lambda: _tunnel_finding(cluster, node))
        except TenantryError as error:
            yield unverified("not-checked", f"konnectivity: {error}")


def _workload_findings(cluster: Kubernetes, workload: Workload) -> list[Finding]:
    found = list(diagnosis.diagnose_controller(workload, cluster.workload(workload), {}))
    return found or [ok("controller", f"{workload} is available")]


def _tunnel_finding(cluster: _Tunnel, node: str) -> Finding:
    if failure := cluster.failure_to_reach(node):
        return failed(
            "hosted-tunnel",
            f"the API server does not reach the kubelet of {one_line(node)}, so logs, exec and webhooks "
            f"fail. Check that workers reach port {names.KONNECTIVITY_PORT} of the endpoint: {failure}",
        )
    return ok("hosted-tunnel", "the API server reaches a kubelet through konnectivity")
