"""The management cluster's volume provisioner. A volume is a folder, which outlives pods and reboots."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, STORAGE, Client, Json, reconcile

NAME = "tenantry.io/sandbox"
DEFAULT_CLASS = {
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": NAME,
    "volumeBindingMode": "WaitForFirstConsumer",
    "allowVolumeExpansion": True,
}

_VOLUMES = f"{CORE}/persistentvolumes"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def is_ours(volume: Json) -> bool:
    return bool(volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY) == NAME)


async def run(client: Client, folder_of: Callable[[str], Path], log: Callable[[str], None]) -> NoReturn:
    known: set[str] = set()

    async def serve_claims(claims: list[Json]) -> None:
        for claim in claims:
            annotations = claim["metadata"].get("annotations", {})
            if annotations.get("volume.kubernetes.io/storage-provisioner") == NAME:
                await (_expand if "volumeName" in claim["spec"] else _provision)(client, claim)

    async def reclaim(volumes: list[Json]) -> None:
        ours = {each["metadata"]["name"]: each for each in volumes if is_ours(each)}
        for name in known - ours.keys():
            shutil.rmtree(folder_of(name), ignore_errors=True)
        known.clear()
        known.update(ours)
        for name, volume in ours.items():
            state = volume["status"].get("phase"), volume["spec"]["persistentVolumeReclaimPolicy"]
            if state == ("Released", "Delete"):
                await client.delete(f"{_VOLUMES}/{name}")

    async with background.running(reconcile(client, _VOLUMES, reclaim, log)):
        await reconcile(client, f"{CORE}/persistentvolumeclaims", serve_claims, log)


async def _provision(client: Client, claim: Json) -> None:
    metadata, wanted = claim["metadata"], claim["spec"]
    storage_class = await client.find(f"{STORAGE}/storageclasses/{wanted['storageClassName']}")
    has_node = "volume.kubernetes.io/selected-node" in metadata["annotations"]
    # A claim with a source is some populator's to fill.
    if storage_class is None or "dataSourceRef" in wanted or "deletionTimestamp" in metadata:
        return
    if has_node or storage_class["volumeBindingMode"] == "Immediate":
        name = f"pvc-{metadata['uid']}"
        spec = {
            **{key: wanted[key] for key in ("accessModes", "volumeMode", "storageClassName")},
            "capacity": wanted["resources"]["requests"],
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": f"/var/lib/volumes/{name}"},
        }
        volume = {"metadata": {"name": name, "annotations": {_PROVISIONED_BY: NAME}}, "spec": spec}
        await client.create(_VOLUMES, volume)


async def _expand(client: Client, claim: Json) -> None:
    size, where = claim["spec"]["resources"]["requests"], claim["metadata"]
    if claim["status"].get("phase") == "Bound" and claim["status"].get("capacity") != size:
        await client.patch(f"{_VOLUMES}/{claim['spec']['volumeName']}", {"spec": {"capacity": size}})
        path = f"{CORE}/namespaces/{where['namespace']}/persistentvolumeclaims/{where['name']}/status"
        await client.patch(path, {"status": {"capacity": size}})
