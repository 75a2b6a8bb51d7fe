"""KubeVirt's CSI driver, as of June 2026. One program is both the controller and the node plugin."""

import yaml

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Client, Json, KubernetesError
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.sites.kubevirt.controllers.csi_controller import DRIVER, Controller
from tenantry.sandbox.sites.kubevirt.controllers.infra import Infra
from tenantry.sandbox.sites.kubevirt.objects import NODE, at
from tenantry.sandbox.workloads import process
from tenantry.sandbox.workloads.csi_node import NodePlugin

_FLAGS = {
    "endpoint": "unix:/csi/csi.sock",
    "node-name": "",
    "infra-cluster-namespace": "",
    "infra-cluster-kubeconfig": "",
    "infra-cluster-labels": "",
    "volume-prefix": "pvc",
    "tenant-cluster-kubeconfig": "",
    "run-node-service": "true",
    "run-controller-service": "true",
}
_FAILURE = "Failed to initialize driver"


class SerialFinder(NodePlugin):
    """The node plugin. It asks lsblk, which has a SCSI disk's serial number only from udev's database."""

    def finds(self, volume: Json) -> bool:
        return self.container.on_host("/run/udev") == "/run/udev" and super().finds(volume)


async def main(container: Container) -> None:
    flags = process.flags(container, _FLAGS)
    socket = "/" + flags["endpoint"].removeprefix("unix:").lstrip("/")
    node_plugin = await _node_plugin(container, flags) if flags["run-node-service"] == "true" else None
    if flags["run-controller-service"] != "true":
        with container.listening(socket, node_plugin):
            await background.forever()
    labels, enforcement = _labels_in(flags["infra-cluster-labels"]), _enforcement(container)
    if node_plugin:
        raise ExitError("a controller that is also a node plugin is not simulated")
    # It makes a client for the tenant's cluster too, which only snapshots use.
    process.login(container, flags["tenant-cluster-kubeconfig"])
    async with Client(process.login(container, flags["infra-cluster-kubeconfig"])) as client:
        infra = Infra(container, client, flags["infra-cluster-namespace"])
        with container.listening(socket, Controller(infra, labels, flags["volume-prefix"], enforcement)):
            await background.forever()


def node_id_of(node: Json) -> str:
    """Which annotations count depends on the providerID."""
    provider_id, notes = node["spec"].get("providerID", ""), at(node, "metadata.annotations", {})
    if provider_id.startswith("kubevirt://"):
        parts = notes.get("cluster.x-k8s.io/cluster-namespace"), provider_id.removeprefix("kubevirt://")
    else:
        parts = notes.get(f"{DRIVER}/infra-vm-namespace"), notes.get(f"{DRIVER}/infra-vm-name")
    if not all(parts):
        raise ExitError(
            f"{_FAILURE}: failed to resolve infra VM for node: vmName or vmNamespace not found", 255
        )
    return "{}/{}".format(*parts)


async def _node_plugin(container: Container, flags: dict[str, str]) -> NodePlugin:
    if not (name := flags["node-name"]):
        raise ExitError(f"{_FAILURE}: cannot start NodeService without a node name", 255)
    async with process.kubernetes(container, flags["tenant-cluster-kubeconfig"]) as client:
        try:
            node = await client.get(NODE.path("", name))
        except KubernetesError as error:
            raise ExitError(f"{_FAILURE}: failed to find node by name {name}: {error}", 255) from None
    return SerialFinder(container, DRIVER, node_id_of(node), {}, "serial")


def _labels_in(text: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        problem = "bad labels format" if text else "infra-cluster-labels must be set"
        raise ExitError(f"{_FAILURE}: failed to parse labels: {problem}", 255)
    return {key: value for key, _, value in pairs}


def _enforcement(container: Container) -> Json:
    """Without the variable, a tenant may use every class of the host cluster."""
    if not (text := container.environment.get("INFRA_STORAGE_CLASS_ENFORCEMENT")):
        return {"allowAll": True}
    try:
        return dict(yaml.safe_load(text) or {})
    except (yaml.YAMLError, TypeError, ValueError):
        raise ExitError(f"{_FAILURE}: failed to parse infra-storage-class-enforcement", 255) from None
