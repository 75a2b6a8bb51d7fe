"""The CCM's Service controller: a tenant's LoadBalancer becomes the host's, aimed at its NodePorts."""

from collections.abc import Callable
from typing import NoReturn

from tenantry.sandbox.kubernetes.client import Client, Json, KubernetesError, reconcile
from tenantry.sandbox.sites.kubevirt.controllers.infra import Infra
from tenantry.sandbox.sites.kubevirt.objects import SERVICE, at, is_leaving, place_of, uid_of
from tenantry.sandbox.workloads.process import BackOff, SiteError

_FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
_PREFIX = "cluster.x-k8s.io"
# The tenant chooses these, and upstream passes them on unchecked. It drops loadBalancerSourceRanges.
_COPIED = "externalTrafficPolicy", "externalIPs", "loadBalancerIP", "healthCheckNodePort"


class LoadBalancers:
    def __init__(
        self, infra: Infra, tenant: Client, cluster_name: str, config: Json, log: Callable[[str], None]
    ) -> None:
        self._infra = infra
        self._tenant = tenant
        self._cluster_name = cluster_name
        self._config = config
        self._log = log
        self._retries = BackOff()
        # The spec that each Service had when its load balancer was last in order. Only a change counts.
        self._settled: dict[str, Json] = {}

    async def run(self) -> NoReturn:
        await reconcile(self._tenant, SERVICE.path(), self._sync, self._log)

    async def _sync(self, services: list[Json]) -> None:
        for service in (each for each in services if self._retries.is_due(uid_of(each))):
            spec = service["spec"]
            try:
                if spec["type"] != "LoadBalancer" or "loadBalancerClass" in spec or is_leaving(service):
                    await self._remove(service)
                elif self._settled.get(uid_of(service)) != spec:
                    await self._ensure(service)
            except (SiteError, KubernetesError) as error:
                self._log(f"error processing service {'/'.join(place_of(service))}: {error}")
                self._retries.failed(uid_of(service))

    async def _ensure(self, service: Json) -> None:
        infra, path = self._infra, SERVICE.path(*place_of(service))
        if _FINALIZER not in (finalizers := at(service, "metadata.finalizers", [])):
            await self._tenant.patch(path, {"metadata": {"finalizers": [*finalizers, _FINALIZER]}})
        wanted = self._host_service(service)
        if (live := await infra.find(SERVICE, _name_for(service))) is None:
            try:
                live = await infra.call("POST", SERVICE.path(infra.namespace), wanted)
            except SiteError as error:
                self._log(f"Failed to create LB {_name_for(service)}: {error}")
                raise
        elif uid_of(service) in self._settled:
            live["spec"]["ports"] = wanted["spec"]["ports"]
            live = await infra.call("PUT", SERVICE.path(*place_of(live)), live)
        if at(live, "status.loadBalancer.ingress"):
            await self._tenant.patch(
                f"{path}/status", {"status": {"loadBalancer": live["status"]["loadBalancer"]}}
            )
            self._settled[uid_of(service)] = service["spec"]

    async def _remove(self, service: Json) -> None:
        if _FINALIZER not in (finalizers := at(service, "metadata.finalizers", [])):
            return
        if live := await self._infra.find(SERVICE, _name_for(service)):
            await self._infra.call("DELETE", SERVICE.path(*place_of(live)))
        others = [each for each in finalizers if each != _FINALIZER]
        await self._tenant.patch(SERVICE.path(*place_of(service)), {"metadata": {"finalizers": others}})
        self._settled.pop(uid_of(service), None)

    def _host_service(self, service: Json) -> Json:
        (namespace, name), spec = place_of(service), service["spec"]
        cluster = {f"{_PREFIX}/cluster-name": self._cluster_name}
        origin = {f"{_PREFIX}/tenant-service-name": name, f"{_PREFIX}/tenant-service-namespace": namespace}
        host_service = SERVICE.new(
            self._infra.namespace,
            _name_for(service),
            labels={**origin, **cluster, **at(self._config, "infraLabels", {})},
            annotations=at(service, "metadata.annotations"),
        )
        ports = [
            {
                **{key: port.get(key) for key in ("name", "protocol", "port")},
                "targetPort": port.get("nodePort", 0),
            }
            for port in spec["ports"]
        ]
        selector = (
            None
            if at(self._config, "loadBalancer.selectorless")
            else {**cluster, f"{_PREFIX}/role": "worker"}
        )
        copied = {key: spec[key] for key in _COPIED if key in spec}
        return {
            **host_service,
            "spec": {"type": "LoadBalancer", "ports": ports, "selector": selector, **copied},
        }


def _name_for(service: Json) -> str:
    return f"a{uid_of(service).replace('-', '')}"[:32]
