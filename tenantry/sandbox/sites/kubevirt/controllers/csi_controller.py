"""The CSI driver's controller: a volume is a blank DataVolume, which is hot-plugged into a node's VM."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.sites.kubevirt.controllers.infra import Infra
from tenantry.sandbox.sites.kubevirt.objects import (
    CLAIM,
    DATA_VOLUME,
    SUBRESOURCES,
    VM,
    VMI,
    VOLUME,
    Kind,
    at,
    place_of,
    uid_of,
)
from tenantry.sandbox.workloads.csi_sidecars import bytes_in
from tenantry.sandbox.workloads.process import SiteError

DRIVER = "csi.kubevirt.io"

_VM_ACTIONS = Kind(f"{SUBRESOURCES}/v1", VM.name, VM.plural)
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Controller:
    """It touches only what has its labels and its prefix, so a tenant cannot name a VM's own disk."""

    infra: Infra
    labels: dict[str, str]
    prefix: str
    enforcement: Json
    name = DRIVER

    async def create(self, name: str, size: int, parameters: Json, topology: Json) -> tuple[str, int, Json]:
        storage_class, rules = parameters.get("infraStorageClassName"), self.enforcement
        is_granted = (
            storage_class in at(rules, "allowList", ()) if storage_class else rules.get("allowDefault")
        )
        if not (rules.get("allowAll") or is_granted):
            raise SiteError("infraStorageclass is not in the allowed list")
        if existing := await self._own(DATA_VOLUME, name):
            if bytes_in(at(existing, "spec.storage.resources.requests.storage")) != size:
                raise SiteError("Requested storage size does not match existing size")
            return name, size, {}
        volume = self._checked(DATA_VOLUME.new(self.infra.namespace, name, labels=self.labels))
        storage = {"resources": {"requests": {"storage": str(size)}}, "storageClassName": storage_class}
        spec = {"source": {"blank": {}}, "storage": storage}
        await self.infra.call("POST", DATA_VOLUME.path(self.infra.namespace), {**volume, "spec": spec})
        return name, size, {}

    async def context_of(self, handle: str, parameters: Json) -> Json:
        return {
            "bus": parameters.get("bus", "scsi"),
            "serial": uid_of(await self._existing(DATA_VOLUME, handle)),
        }

    async def delete(self, handle: str) -> None:
        if volume := await self._own(DATA_VOLUME, handle):
            await self.infra.call("DELETE", DATA_VOLUME.path(*place_of(volume)))

    async def publish_with(self, handle: str, node_id: str, context: Json) -> Json:
        """The namespace in the node's id is ignored."""
        name = node_id.rpartition("/")[2]
        for vmi in (await self.infra.call("GET", VMI.path(self.infra.namespace)))["items"]:
            if vmi["metadata"]["name"] != name and _status_in(vmi, handle):
                raise SiteError("volume is attached to another VM")
        await self._existing(DATA_VOLUME, handle)
        if (vm := await self.infra.find(VM, name)) is None:
            raise SiteError(f"vm {name} not found")
        if _has_volume(vm, handle):
            return {}
        disk = {"serial": context.get("serial", ""), "disk": {"bus": context.get("bus", "")}}
        await self._act(
            name,
            "addvolume",
            {"name": handle, "disk": disk, "volumeSource": {"dataVolume": {"name": handle}}},
        )

        async def is_ready() -> bool:
            vmi = await self.infra.call("GET", VMI.path(self.infra.namespace, name))
            return _status_in(vmi, handle).get("phase") == "Ready"

        await _wait_until(is_ready)
        return {}

    async def unpublish(self, handle: str, node_id: str) -> None:
        name = node_id.rpartition("/")[2]

        async def is_gone() -> bool:
            vm, vmi = await self.infra.find(VM, name), await self.infra.find(VMI, name)
            return not (_has_volume(vm, handle) or _status_in(vmi, handle))

        if _has_volume(await self.infra.find(VM, name), handle):
            await self._act(name, "removevolume", {"name": handle})
        await _wait_until(is_gone)

    async def expand(self, handle: str, size: int) -> int:
        """It waits on the host's PersistentVolume, which takes a right outside the namespace."""
        claim = await self._existing(CLAIM, handle)
        if bytes_in(claim["spec"]["resources"]["requests"]["storage"]) < size:
            grown = {"spec": {"resources": {"requests": {"storage": str(size)}}}}
            await self.infra.call("PATCH", CLAIM.path(*place_of(claim)), grown)

        async def has_grown() -> bool:
            volume = await self.infra.call("GET", VOLUME.path("", claim["spec"]["volumeName"]))
            return bytes_in(volume["spec"]["capacity"]["storage"]) >= size

        await _wait_until(has_grown)
        return size

    async def _act(self, name: str, action: str, options: Json) -> None:
        await self.infra.call("PUT", f"{_VM_ACTIONS.path(self.infra.namespace, name)}/{action}", options)

    async def _own(self, kind: Kind, name: str) -> Json | None:
        found = await self.infra.find(kind, name)
        return found and self._checked(found)

    async def _existing(self, kind: Kind, name: str) -> Json:
        if (found := await self._own(kind, name)) is None:
            raise SiteError(f"volume {name} not found")
        return found

    def _checked(self, thing: Json) -> Json:
        has_labels = self.labels.items() <= at(thing, "metadata.labels", {}).items()
        if not (has_labels and thing["metadata"]["name"].startswith(f"{self.prefix}-")):
            raise SiteError("invalid volume name")
        return thing


def _has_volume(vm: Json | None, name: str) -> bool:
    return any(each["name"] == name for each in at(vm, "spec.template.spec.volumes", ()))


def _status_in(vmi: Json | None, name: str) -> Json:
    return next((each for each in at(vmi, "status.volumeStatus", ()) if each["name"] == name), {})


async def _wait_until(condition: Callable[[], Awaitable[bool]]) -> None:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not await condition():
                await asyncio.sleep(0.5)
    except TimeoutError:
        raise SiteError("context deadline exceeded") from None
