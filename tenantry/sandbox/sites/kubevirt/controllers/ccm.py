"""KubeVirt's cloud controller manager, v0.6.0: its Node controllers and its Service controller."""

import re

import yaml

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Client, Json
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.sites.kubevirt.controllers.infra import Infra
from tenantry.sandbox.sites.kubevirt.controllers.load_balancers import LoadBalancers
from tenantry.sandbox.sites.kubevirt.objects import NODE, VMI, at, has_ended
from tenantry.sandbox.workloads import cloud_provider, node_controllers, process
from tenantry.sandbox.workloads.process import SiteError

_FLAGS = {**cloud_provider.FLAGS, "cluster-name": "kubernetes"}
# Its main gives the library no aliases, so the short names that other CCMs take are refused.
_CONTROLLERS = {
    "cloud-node-controller": "cloud-node",
    "cloud-node-lifecycle-controller": "cloud-node-lifecycle",
    "service-lb-controller": "service",
    "node-route-controller": "route",
    "kubevirt_eps_controller": "endpoint-slices",
}
_TOPOLOGY = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"


async def main(container: Container) -> None:
    flags = process.flags(container, _FLAGS)
    flags["controllers"] = ",".join(_enabled(flags["controllers"].split(",")))
    config = _config(container, flags)
    login = process.login(container, config.get("kubeconfig", ""))

    async def work(tenant: Client) -> None:
        loops = []
        if at(config, "instancesV2.enabled", True):
            instances = _Instances(infra, reads_hosts=at(config, "instancesV2.zoneAndRegionEnabled", True))
            loops.append(node_controllers.run(instances, flags, container.log, tenant))
        if at(config, "loadBalancer.enabled", True) and cloud_provider.runs(flags, "service"):
            loops.append(LoadBalancers(infra, tenant, flags["cluster-name"], config, container.log).run())
        async with background.running(*loops):
            await background.forever()

    async with Client(login) as client:
        infra = Infra(container, client, config["namespace"])
        await cloud_provider.run(container, flags, work)


def _enabled(named: list[str]) -> list[str]:
    for name in (each.removeprefix("-") for each in named if each != "*"):
        if name not in _CONTROLLERS:
            raise ExitError(f'"{name}" is not in the list of known controllers')
    return [
        short
        for name, short in _CONTROLLERS.items()
        if name in named or ("*" in named and f"-{name}" not in named)
    ]


def _config(container: Container, flags: dict[str, str]) -> Json:
    failure = "Cloud provider could not be initialized"
    if flags["cloud-provider"] != "kubevirt":
        raise ExitError(f'{failure}: unknown cloud provider "{flags["cloud-provider"]}"', 255)
    if not flags["cloud-config"]:
        raise ExitError(f"{failure}: No kubevirt cloud provider config file given", 255)
    try:
        config: Json = dict(yaml.safe_load(container.read(flags["cloud-config"])) or {})
    except (yaml.YAMLError, TypeError, ValueError):
        raise ExitError(f"{failure}: Failed to unmarshal cloud provider config", 255) from None
    if at(config, "loadBalancer.enableEPSController") or not config.get("namespace"):
        raise ExitError("only a config with a namespace, and without enableEPSController, is simulated")
    return config


class _Instances:
    def __init__(self, infra: Infra, *, reads_hosts: bool) -> None:
        self._infra = infra
        self._reads_hosts = reads_hosts

    async def server_behind(self, node: Json) -> Json | None:
        """Looks for the VMI and never for the VM, so a stopped VM does not exist."""
        if cloud_provider.has_taint(node, cloud_provider.UNINITIALIZED):
            name = node["metadata"]["labels"].get("node.kubernetes.io/instance-id", node["metadata"]["name"])
            if vmi := await self._infra.find(VMI, name):
                return vmi
            # Upstream then asks by a field selector, which no API server has for this kind.
            await self._infra.call(
                "GET", f"{VMI.path(self._infra.namespace)}?fieldSelector=spec.hostname={name}"
            )
        provider_id = node["spec"].get("providerID", "")
        if not (found := re.fullmatch(r"kubevirt://([0-9A-Za-z_-]+)", provider_id)):
            raise SiteError(
                f'ProviderID "{provider_id}" didn\'t match expected format "kubevirt://<instance-id>"'
            )
        return await self._infra.find(VMI, found[1])

    async def metadata_of(self, vmi: Json) -> node_controllers.Metadata:
        labels = {}
        if self._reads_hosts:
            host = await self._infra.call("GET", NODE.path("", at(vmi, "status.nodeName", "")))
            labels = {
                key: value for key, value in at(host, "metadata.labels", {}).items() if key in _TOPOLOGY
            }
        addresses = [
            ("InternalIP", address)
            for interface in at(vmi, "status.interfaces", ())
            if interface["name"] == "default"
            for address in interface["ipAddresses"]
        ]
        return node_controllers.Metadata(f"kubevirt://{vmi['metadata']['name']}", labels, addresses)

    def is_shut_down(self, vmi: Json) -> bool:
        return has_ended(vmi)
