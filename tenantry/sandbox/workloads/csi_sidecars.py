"""Kubernetes' CSI sidecars. Each turns one kind of object into calls on the controller's socket."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol, runtime_checkable

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, STORAGE, Client, Json, KubernetesError, now, reconcile
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.workloads import process

_FLAGS = {
    "csi-address": "/run/csi/socket",
    "kubeconfig": "",
    "timeout": "10s",
    "leader-election": "false",
    "leader-election-namespace": "",
    "leader-election-lease-duration": "15s",
    "leader-election-renew-deadline": "10s",
    "leader-election-retry-period": "5s",
}
_CLAIMS = f"{CORE}/persistentvolumeclaims"
_VOLUMES = f"{CORE}/persistentvolumes"
_ATTACHMENTS = f"{STORAGE}/volumeattachments"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


class Controller(Protocol):
    """The calls that a driver's controller serves on its socket. Each may raise SiteError."""

    name: str

    async def create(self, name: str, size: int, parameters: Json, topology: Json) -> tuple[str, int, Json]:
        """Returns the handle, the real size, and where the volume can be reached from."""

    async def delete(self, handle: str, /) -> None: ...

    async def publish(self, handle: str, node_id: str, /) -> Json: ...

    async def unpublish(self, handle: str, node_id: str, /) -> None: ...

    async def expand(self, handle: str, size: int, /) -> int: ...


@runtime_checkable
class HotplugController(Protocol):
    """What a driver has in place of `publish` if any node can have any volume, given its context."""

    async def context_of(self, handle: str, parameters: Json, /) -> Json:
        """Returns what the PersistentVolume is to keep as its attributes."""

    async def publish_with(self, handle: str, node_id: str, context: Json, /) -> Json: ...


@dataclass(frozen=True)
class _Sidecar:
    container: Container
    client: Client
    flags: Mapping[str, str]
    driver_name: str

    @property
    def driver(self) -> Controller:
        found: Controller | None = self.container.connect(self.flags["csi-address"])
        if found is None:
            raise process.SiteError("lost the connection to the CSI driver")
        return found


_Handler = Callable[[_Sidecar, Json], Awaitable[None]]


async def provisioner(container: Container) -> None:
    flags = {"default-fstype": "", "extra-create-metadata": "false", "strict-topology": "false"}
    await _run(container, flags, "", {_CLAIMS: _provision, _VOLUMES: _reclaim})


async def attacher(container: Container) -> None:
    await _run(container, {"default-fstype": ""}, "external-attacher-leader-", {_ATTACHMENTS: _attach})


async def resizer(container: Container) -> None:
    await _run(container, {"handle-volume-inuse-error": "true"}, "external-resizer-", {_CLAIMS: _resize})


async def registrar(container: Container) -> None:
    defaults = {"csi-address": "/run/csi/socket", "kubelet-registration-path": ""}
    flags = process.flags(container, {**defaults, "plugin-registration-path": "/registration"})
    if not flags["kubelet-registration-path"]:
        raise ExitError("kubelet-registration-path is a required parameter")
    await background.until(lambda: container.connect(flags["csi-address"]))
    driver = container.connect(flags["csi-address"]).name
    socket = f"{flags['plugin-registration-path']}/{driver}-reg.sock"
    with container.listening(socket, flags["kubelet-registration-path"]):
        await background.forever()


async def liveness(container: Container) -> None:
    flags = process.flags(container, {"csi-address": "/run/csi/socket", "health-port": "9808"})
    await background.until(lambda: container.connect(flags["csi-address"]))
    with container.serving(int(flags["health-port"]), "HTTP"):
        await background.forever()


async def _run(
    container: Container, own_flags: Mapping[str, str], lease_prefix: str, handlers: Mapping[str, _Handler]
) -> None:
    flags, retries = process.flags(container, {**_FLAGS, **own_flags}), process.BackOff()

    async def handle_each(handler: _Handler, objects: list[Json]) -> None:
        for each in (each for each in objects if retries.is_due(each["metadata"]["uid"])):
            try:
                await handler(_Sidecar(container, client, flags, name), each)
            except (process.SiteError, KubernetesError) as error:
                container.log(f"error syncing {each['metadata']['name']}: {error}")
                retries.failed(each["metadata"]["uid"])

    async def work() -> None:
        loops = (
            reconcile(client, path, partial(handle_each, h), container.log) for path, h in handlers.items()
        )
        async with background.running(*loops):
            await background.forever()

    async with process.kubernetes(
        container, container.environment.get("KUBECONFIG") or flags["kubeconfig"]
    ) as client:
        await background.until(lambda: container.connect(flags["csi-address"]))
        name = container.connect(flags["csi-address"]).name
        if flags["leader-election"] == "true":
            namespace = flags["leader-election-namespace"] or container.environment.get(
                "POD_NAMESPACE", "default"
            )
            await process.lead(client, namespace, lease_prefix + _slug(name), work, container.log)
        await work()


async def _provision(sidecar: _Sidecar, claim: Json) -> None:
    client, metadata, spec = sidecar.client, claim["metadata"], claim["spec"]
    annotations, name = metadata.get("annotations", {}), f"pvc-{metadata['uid']}"
    node = annotations.get("volume.kubernetes.io/selected-node")
    is_ours = annotations.get("volume.kubernetes.io/storage-provisioner") == sidecar.driver_name
    if not is_ours or spec.get("volumeName") or await client.find(f"{_VOLUMES}/{name}"):
        return
    driver, topology = sidecar.driver, {}
    if not isinstance(driver, HotplugController):
        if not node:
            return
        labels = (await client.get(f"{CORE}/nodes/{node}"))["metadata"]["labels"]
        topology = {key: labels.get(key) for key in (await _registration(sidecar, node))["topologyKeys"]}
    kind = await client.get(f"{STORAGE}/storageclasses/{spec['storageClassName']}")
    parameters = kind.get("parameters", {})
    if sidecar.flags["extra-create-metadata"] == "true":
        names = {"pvc/name": metadata["name"], "pvc/namespace": metadata["namespace"], "pv/name": name}
        parameters |= {f"csi.storage.k8s.io/{key}": value for key, value in names.items()}
    handle, size, reach = await driver.create(name, _requested(claim), parameters, topology)
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [reach[key]]} for key in reach]}]
    file_system = parameters.get("csi.storage.k8s.io/fstype", sidecar.flags["default-fstype"])
    source = {"driver": sidecar.driver_name, "volumeHandle": handle, "fsType": file_system}
    context = await driver.context_of(handle, parameters) if isinstance(driver, HotplugController) else None
    volume = {
        "capacity": _capacity(size),
        "accessModes": spec["accessModes"],
        "storageClassName": spec["storageClassName"],
        "persistentVolumeReclaimPolicy": kind["reclaimPolicy"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "csi": {**source, "volumeAttributes": context},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}} if reach else None,
    }
    await client.create(
        _VOLUMES,
        {"metadata": {"name": name, "annotations": {_PROVISIONED_BY: sidecar.driver_name}}, "spec": volume},
    )


async def _reclaim(sidecar: _Sidecar, volume: Json) -> None:
    name, spec = volume["metadata"]["name"], volume["spec"]
    is_due = (volume["status"].get("phase"), spec["persistentVolumeReclaimPolicy"]) == ("Released", "Delete")
    if not is_due or volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY) != sidecar.driver_name:
        return
    attachments = (await sidecar.client.get(_ATTACHMENTS))["items"]
    if not any(each["spec"]["source"].get("persistentVolumeName") == name for each in attachments):
        await sidecar.driver.delete(spec["csi"]["volumeHandle"])
        await sidecar.client.delete(f"{_VOLUMES}/{name}")


async def _attach(sidecar: _Sidecar, attachment: Json) -> None:
    client, metadata, spec = sidecar.client, attachment["metadata"], attachment["spec"]
    path, leaving = f"{_ATTACHMENTS}/{metadata['name']}", "deletionTimestamp" in metadata
    if spec["attacher"] != sidecar.driver_name or (attachment["status"]["attached"] and not leaving):
        return
    volume = await client.get(f"{_VOLUMES}/{spec['source']['persistentVolumeName']}")
    handle, remembered = volume["spec"]["csi"]["volumeHandle"], "csi.alpha.kubernetes.io/node-id"
    if leaving:
        await sidecar.driver.unpublish(
            handle, metadata.get("annotations", {}).get(remembered, spec["nodeName"])
        )
        await client.patch(path, {"metadata": {"finalizers": None}})
        return
    node_id = (await _registration(sidecar, spec["nodeName"]))["nodeID"]
    finalizer = f"external-attacher/{_slug(sidecar.driver_name)}"
    await client.patch(path, {"metadata": {"finalizers": [finalizer], "annotations": {remembered: node_id}}})
    try:
        if isinstance(driver := sidecar.driver, HotplugController):
            attributes = volume["spec"]["csi"].get("volumeAttributes", {})
            context = await driver.publish_with(handle, node_id, attributes)
        else:
            context = await driver.publish(handle, node_id)
    except process.SiteError as error:
        await client.patch(
            f"{path}/status", {"status": {"attachError": {"message": str(error), "time": now()}}}
        )
        raise
    await client.patch(
        f"{path}/status", {"status": {"attached": True, "attachmentMetadata": context, "attachError": None}}
    )


async def _resize(sidecar: _Sidecar, claim: Json) -> None:
    client, metadata, capacity = sidecar.client, claim["metadata"], claim["status"].get("capacity")
    if not capacity or _requested(claim) <= bytes_in(capacity["storage"]):
        return
    path = f"{_VOLUMES}/{claim['spec']['volumeName']}"
    size = await sidecar.driver.expand(
        (await client.get(path))["spec"]["csi"]["volumeHandle"], _requested(claim)
    )
    grown = {"capacity": _capacity(size)}
    await client.patch(path, {"spec": grown})
    claims = f"{CORE}/namespaces/{metadata['namespace']}/persistentvolumeclaims"
    await client.patch(f"{claims}/{metadata['name']}/status", {"status": grown})


async def _registration(sidecar: _Sidecar, node: str) -> Json:
    client = sidecar.client
    drivers: list[Json] = (await client.get(f"{STORAGE}/csinodes/{node}"))["spec"].get("drivers") or []
    for driver in drivers:
        if driver["name"] == sidecar.driver_name:
            return driver
    raise KubernetesError(f"CSINode {node} does not contain driver {sidecar.driver_name}")


def _slug(driver: str) -> str:
    return driver.replace(".", "-")


def _capacity(size: int) -> Json:
    return {"storage": str(size) if size % 2**20 else f"{size // 2**20}Mi"}


def _requested(claim: Json) -> int:
    return bytes_in(claim["spec"]["resources"]["requests"]["storage"])


def bytes_in(quantity: str) -> int:
    found = re.fullmatch(r"(\d+)([kKMGTP]?)(i?)", quantity)
    if not found:
        raise KubernetesError(f"the quantity {quantity} is not simulated")
    return int(int(found[1]) * (1024 if found[3] else 1000) ** " KMGTP".index(found[2].upper() or " "))
