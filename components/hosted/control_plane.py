"""Runs a tenant's control plane as pods in the management cluster.

Its endpoint comes first, since the site's firewall and the workers need the address. The servers then start
while the site makes its machines.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import pulumi

from tenantry.clients.hosted import isolation, ownership
from tenantry.clients.hosted.endpoint import CA_ANNOTATION
from tenantry.clients.hosted.observation import Observation
from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.components import checks
from tenantry.components.addresses import AddressedPlan, once_given
from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent, Component
from tenantry.components.hosted import etcd
from tenantry.components.management import RestrictedNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.releases import release
from tenantry.components.run_options import RunOptions
from tenantry.components.type_tokens import HOSTED
from tenantry.fleet.health.hosted_workloads import workloads
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.hosted import manifests, values
from tenantry.fleet.plan.hosted.names import CONTROL_PLANE_RELEASE, ENDPOINT_RELEASE, hosting_namespace
from tenantry.provider import hosted


class HostedControlPlane(ChildComponent):
    """Its constructor declares the endpoint. `declare_around` declares the rest."""

    def __init__(
        self,
        plan: ClusterPlan,
        observed: Observation,
        secrets: OwnResource,
        guards: Sequence[pulumi.CustomResource],
        timeout: int,
        run: RunOptions,
        parent: Component,
    ) -> None:
        super().__init__(HOSTED, "hosted", parent)
        tenant, kubeconfig = plan.tenant, hosting_kubeconfig(plan.tenant)
        self._tenant, self._timeout = tenant, timeout
        self._management = pulumi.Output.secret(kubeconfig)
        self._goes_back = not run.restore_from and observed.has_only_newer_servers(tenant.settings.kubernetes)
        # A backup may still have the CAs that a rotation replaced, but no pod or new worker has.
        self.secrets_bundle = secrets.output("bundle").apply(lambda text: ClusterSecrets(text).settled().text)

        ca = secrets.output("fingerprint")
        self.host = OwnResource(
            hosted.Host,
            "host",
            self,
            management=self._management,
            tenant=tenant.name,
            ca=ca,
            is_restoring=bool(run.restore_from),
        )
        is_own = checks.checked(guards, ownership.refuse_strangers_namespace, kubeconfig, tenant.name, ca)
        self._namespace = RestrictedNamespace(
            hosting_namespace(tenant.name), kubeconfig, is_own, self, {CA_ANNOTATION: ca}, [self.host]
        )
        service = release(
            ENDPOINT_RELEASE,
            values.ENDPOINT_CHART,
            self._namespace.name,
            values.endpoint_values(tenant),
            self,
            self._namespace.inside(self),
        )
        progress = checks.progress_of(self)

        def require_isolation() -> None:
            ownership.require_namespace(kubeconfig, tenant.name)
            deadline = time.time() + timeout
            isolation.require_enforcement(kubeconfig, tenant.name, tenant.hosting, deadline, progress)

        # Every write to the site waits for this.
        self.endpoint = OwnResource(
            hosted.Endpoint,
            "endpoint",
            self,
            checks.checked([service], require_isolation),
            management=self._management,
            tenant=tenant.name,
            timeout=timeout,
            asked=str(tenant.hosting.addresses.get(tenant.name, "")),
            observed=str(observed.address or ""),
        )
        self.address = self.endpoint.output("address") if checks.are_due() else once_given(plan.api_address)
        self._etcd = etcd.declare(
            plan, observed, run, secrets, self._management, [self.endpoint], timeout, self
        )
        self.rollout_inputs = {
            "is_hosted": True,
            "backups": tenant.fleet.backups.encode(),
            "restore_from": run.restore_from,
            "wiped_for": self._etcd.wiped_for,
        }

    def declare_around(
        self, addressed: AddressedPlan, declare_rollout: Callable[[DependsOn], OwnResource]
    ) -> tuple[OwnResource, OwnResource]:
        """Declares the servers and the workers' rollout, so that no kubelet is newer than an API server.

        It returns the rollout, and the resource that shows the servers to be ready.
        """
        if self._goes_back:
            rollout = declare_rollout([self.endpoint])
            servers = self._declare_servers(addressed, [rollout])
        else:
            servers = self._declare_servers(addressed, [])
            rollout = declare_rollout([servers])
        self.register_outputs({})
        return rollout, servers

    def _declare_servers(self, addressed: AddressedPlan, after: DependsOn) -> OwnResource:
        common = {"secrets": self.secrets_bundle, "cluster": self._tenant.name}
        names = addressed.apply(values.certificate_names)
        certificates = OwnResource(hosted.Certificates, "certificates", self, **common, names=names)
        files = pulumi.Output.secret(certificates.output("content").apply(json.loads))

        def chart_values(plan: ClusterPlan) -> dict[str, Any]:
            return {**values.control_plane_values(plan), "files": files, "etcd": self._etcd.values}

        pods = release(
            CONTROL_PLANE_RELEASE,
            values.CONTROL_PLANE_CHART,
            self._namespace.name,
            addressed.apply(chart_values),
            self,
            self._namespace.inside(self).merge(
                pulumi.ResourceOptions(depends_on=checks.joined(self._etcd.before, after))
            ),
        )
        return OwnResource(
            hosted.Servers,
            "servers",
            self,
            self._etcd.after(pods),
            **common,
            management=self._management,
            endpoint=addressed.apply(lambda plan: plan.endpoint),
            kubernetes=str(self._tenant.settings.kubernetes),
            revision=pods.status.revision,
            workloads=list(map(asdict, workloads(self._tenant))),
            objects=addressed.apply(lambda plan: json.dumps(manifests.bootstrap_objects(plan))),
            timeout=self._timeout,
            wiped_for=self._etcd.wiped_for,
        )
