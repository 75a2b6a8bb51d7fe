"""Kubernetes' CSI sidecars. Each turns one kind of object into calls on the controller's socket."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, STORAGE, Client, Json, KubernetesError, now, reconcile
from tenantry.sandbox.kubernetes.containers import Container
from tenantry.sandbox.sites.proxmox.controllers.csi_controller import DRIVER, Controller
from tenantry.sandbox.sites.proxmox.controllers.proxmox_client import ProxmoxError
from tenantry.sandbox.workloads import process

_FLAGS = {
    "csi-address": "/run/csi/socket",
    "kubeconfig": "",
    "timeout": "10s",
    "leader-election": "false",
    "leader-election-namespace": "",
}
_CLAIMS = f"{CORE}/persistentvolumeclaims"
_VOLUMES = f"{CORE}/persistentvolumes"
_ATTACHMENTS = f"{STORAGE}/volumeattachments"
_SLUG = DRIVER.replace(".", "-")
_FINALIZER = f"external-attacher/{_SLUG}"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


@dataclass(frozen=True)
class _Sidecar:
    container: Container
    client: Client
    flags: Mapping[str, str]

    @property
    def driver(self) -> Controller:
        found: Controller | None = self.container.connect(self.flags["csi-address"])
        if found is None:
            raise ProxmoxError("lost the connection to the CSI driver")
        return found


_Handler = Callable[[_Sidecar, Json], Awaitable[None]]


async def provisioner(container: Container) -> None:
    await _run(container, {"default-fstype": ""}, _SLUG, {_CLAIMS: _provision, _VOLUMES: _reclaim})


async def attacher(container: Container) -> None:
    await _run(
        container, {"default-fstype": ""}, f"external-attacher-leader-{_SLUG}", {_ATTACHMENTS: _attach}
    )


async def resizer(container: Container) -> None:
    await _run(
        container, {"handle-volume-inuse-error": "true"}, f"external-resizer-{_SLUG}", {_CLAIMS: _resize}
    )


async def liveness(container: Container) -> None:
    flags = process.flags(container, {"csi-address": "/run/csi/socket", "health-port": "9808"})
    await background.until(lambda: container.connect(flags["csi-address"]))
    with container.serving(int(flags["health-port"]), "HTTP"):
        await background.forever()


async def _run(
    container: Container, own_flags: Mapping[str, str], lease: str, handlers: Mapping[str, _Handler]
) -> None:
    flags, retries = process.flags(container, {**_FLAGS, **own_flags}), process.BackOff()

    async def handle_each(handler: _Handler, objects: list[Json]) -> None:
        for each in (each for each in objects if retries.is_due(each["metadata"]["uid"])):
            try:
                await handler(_Sidecar(container, client, flags), each)
            except (ProxmoxError, KubernetesError) as error:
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
        if flags["leader-election"] == "true":
            namespace = flags["leader-election-namespace"] or container.environment.get(
                "POD_NAMESPACE", "default"
            )
            await process.lead(client, namespace, lease, work, container.log)
        await work()


async def _provision(sidecar: _Sidecar, claim: Json) -> None:
    client, metadata, spec = sidecar.client, claim["metadata"], claim["spec"]
    annotations, name = metadata.get("annotations", {}), f"pvc-{metadata['uid']}"
    node = annotations.get("volume.kubernetes.io/selected-node")
    is_ours = annotations.get("volume.kubernetes.io/storage-provisioner") == DRIVER
    if not (is_ours and node) or spec.get("volumeName") or await client.find(f"{_VOLUMES}/{name}"):
        return
    kind = await client.get(f"{STORAGE}/storageclasses/{spec['storageClassName']}")
    labels = (await client.get(f"{CORE}/nodes/{node}"))["metadata"]["labels"]
    topology = {key: labels.get(key) for key in (await _registration(client, node))["topologyKeys"]}
    parameters = kind.get("parameters", {})
    handle, size, reach = await sidecar.driver.create(name, _requested(claim), parameters, topology)
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [reach[key]]} for key in reach]}]
    file_system = parameters.get("csi.storage.k8s.io/fstype", sidecar.flags["default-fstype"])
    volume = {
        "capacity": {"storage": f"{size // 2**20}Mi"},
        "accessModes": spec["accessModes"],
        "storageClassName": spec["storageClassName"],
        "persistentVolumeReclaimPolicy": kind["reclaimPolicy"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "csi": {"driver": DRIVER, "volumeHandle": handle, "fsType": file_system},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    await client.create(
        _VOLUMES, {"metadata": {"name": name, "annotations": {_PROVISIONED_BY: DRIVER}}, "spec": volume}
    )


async def _reclaim(sidecar: _Sidecar, volume: Json) -> None:
    name, spec = volume["metadata"]["name"], volume["spec"]
    is_due = (volume["status"].get("phase"), spec["persistentVolumeReclaimPolicy"]) == ("Released", "Delete")
    if not is_due or volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY) != DRIVER:
        return
    attachments = (await sidecar.client.get(_ATTACHMENTS))["items"]
    if not any(each["spec"]["source"].get("persistentVolumeName") == name for each in attachments):
        await sidecar.driver.delete(spec["csi"]["volumeHandle"])
        await sidecar.client.delete(f"{_VOLUMES}/{name}")


async def _attach(sidecar: _Sidecar, attachment: Json) -> None:
    client, metadata, spec = sidecar.client, attachment["metadata"], attachment["spec"]
    path, leaving = f"{_ATTACHMENTS}/{metadata['name']}", "deletionTimestamp" in metadata
    if spec["attacher"] != DRIVER or (attachment["status"]["attached"] and not leaving):
        return
    volume = await client.get(f"{_VOLUMES}/{spec['source']['persistentVolumeName']}")
    handle, remembered = volume["spec"]["csi"]["volumeHandle"], "csi.alpha.kubernetes.io/node-id"
    if leaving:
        await sidecar.driver.unpublish(
            handle, metadata.get("annotations", {}).get(remembered, spec["nodeName"])
        )
        await client.patch(path, {"metadata": {"finalizers": None}})
        return
    node_id = (await _registration(client, spec["nodeName"]))["nodeID"]
    await client.patch(path, {"metadata": {"finalizers": [_FINALIZER], "annotations": {remembered: node_id}}})
    try:
        context = await sidecar.driver.publish(handle, node_id)
    except ProxmoxError as error:
        await client.patch(
            f"{path}/status", {"status": {"attachError": {"message": str(error), "time": now()}}}
        )
        raise
    await client.patch(
        f"{path}/status", {"status": {"attached": True, "attachmentMetadata": context, "attachError": None}}
    )


async def _resize(sidecar: _Sidecar, claim: Json) -> None:
    client, metadata, capacity = sidecar.client, claim["metadata"], claim["status"].get("capacity")
    if not capacity or _requested(claim) <= _bytes(capacity["storage"]):
        return
    path = f"{_VOLUMES}/{claim['spec']['volumeName']}"
    size = await sidecar.driver.expand(
        (await client.get(path))["spec"]["csi"]["volumeHandle"], _requested(claim)
    )
    grown = {"capacity": {"storage": f"{size // 2**20}Mi"}}
    await client.patch(path, {"spec": grown})
    claims = f"{CORE}/namespaces/{metadata['namespace']}/persistentvolumeclaims"
    await client.patch(f"{claims}/{metadata['name']}/status", {"status": grown})


async def _registration(client: Client, node: str) -> Json:
    drivers: list[Json] = (await client.get(f"{STORAGE}/csinodes/{node}"))["spec"].get("drivers") or []
    for driver in drivers:
        if driver["name"] == DRIVER:
            return driver
    raise KubernetesError(f"CSINode {node} does not contain driver {DRIVER}")


def _requested(claim: Json) -> int:
    return _bytes(claim["spec"]["resources"]["requests"]["storage"])


def _bytes(quantity: str) -> int:
    found = re.fullmatch(r"(\d+)([kKMGTP]?)(i?)", quantity)
    if not found:
        raise KubernetesError(f"the quantity {quantity} is not simulated")
    return int(int(found[1]) * (1024 if found[3] else 1000) ** " KMGTP".index(found[2].upper() or " "))
