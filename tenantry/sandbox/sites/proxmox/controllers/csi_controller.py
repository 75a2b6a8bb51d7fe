"""The Proxmox CSI controller, v0.19.1. It trusts whatever a tenant's objects say; only ACLs limit it."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple, Self

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, Client, Json
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.sites.proxmox.controllers.proxmox_client import Guest, Proxmox, ProxmoxError
from tenantry.sandbox.workloads import process

DRIVER = "csi.proxmox.sinextra.dev"
REGION = "topology.kubernetes.io/region"
ZONE = "topology.kubernetes.io/zone"

_FLAGS = {"csi-address": "unix:///csi/csi.sock", "cloud-config": "", "kubeconfig": "", "metrics-address": ""}
_CHUNK = 512 * 2**20


async def main(container: Container) -> None:
    flags = process.flags(container, _FLAGS)
    proxmox = Proxmox(container, flags["cloud-config"])
    owner = proxmox.features.get("controllerVmID", 9999)
    if not isinstance(owner, int) or owner <= 100:
        raise ExitError("failed to read config: controllerVmID must be a number greater than 100")
    async with Client(process.login(container, flags["kubeconfig"])) as client:
        with container.listening(flags["csi-address"], Controller(proxmox, client, owner, asyncio.Lock())):
            await background.forever()


class Handle(NamedTuple):
    region: str
    zone: str
    storage: str
    disk: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(parts := text.split("/", 3)) != 4:
            raise ProxmoxError("VolumeID must be in the format of region/zone/storageName/diskName")
        return cls(*parts)

    @property
    def volid(self) -> str:
        return f"{self.storage}:{self.disk}"


@dataclass(frozen=True)
class Controller:
    """Serves the CSI calls that the sidecars make over the socket, one method for each."""

    proxmox: Proxmox
    client: Client
    owner: int
    lock: asyncio.Lock
    name = DRIVER

    async def create(self, name: str, size: int, parameters: Json, topology: Json) -> tuple[str, int, Json]:
        """Returns the handle, the real size, and where the volume can be reached from."""
        storage, zone, size = parameters.get("storage"), topology.get(ZONE), -(-size // _CHUNK) * _CHUNK
        if not storage or not zone or topology.get(REGION) != self.proxmox.region:
            raise ProxmoxError("the parameter storage, and a known region and zone, must be provided")
        row = next(
            (row for row in await self.proxmox.resources("storage") if row["storage"] == storage), None
        )
        if row is None:
            raise ProxmoxError(f"failed to get proxmox storage config: {storage} not found")
        if row["shared"]:
            await self.proxmox.call("GET", f"/storage/{storage}")
        file_name = f"vm-{self.owner}-{name}" + (".raw" if row["plugintype"] == "dir" else "")
        disk = f"{self.owner}/{file_name}" if row["plugintype"] == "dir" else file_name
        handle = Handle(self.proxmox.region, "" if row["shared"] else zone, storage, disk)
        if not await self._is_listed(handle, zone):
            body = {"vmid": self.owner, "filename": file_name, "size": str(size // 1024)}
            await self.proxmox.call("POST", f"/nodes/{zone}/storage/{storage}/content", body)
        return "/".join(handle), size, {REGION: handle.region, **({ZONE: zone} if handle.zone else {})}

    async def delete(self, text: str) -> None:
        handle = Handle.parse(text)
        if host := await self._host_of(handle):
            path = f"/nodes/{host}/storage/{handle.storage}/content/{handle.disk}"
            await self.proxmox.finish(await self.proxmox.call("DELETE", path))

    async def publish(self, text: str, node_id: str) -> Json:
        handle = await self._existing(text)
        async with self.lock:
            guest = await self._guest(node_id)
            if guest is None:
                raise ProxmoxError(f"the VM of node {node_id} was not found")
            if not (slot := _slot_of(handle, guest)):
                slot = next(number for number in range(1, 30) if f"scsi{number}" not in guest.config)
                drive = f"{handle.volid},backup=0,iothread=1,replicate=0,wwn={_wwn(slot)}"
                # Upstream ignores how the task ends, and then looks for the drive in the config.
                await self.proxmox.finish(
                    await self.proxmox.call("POST", f"{guest.path}/config", {f"scsi{slot}": drive})
                )
                if not _slot_of(handle, await self._guest(node_id) or guest):
                    raise ProxmoxError(f"timeout waiting for disk {handle.disk} to be attached")
        return {"DevicePath": f"/dev/disk/by-id/wwn-{_wwn(slot)}", "lun": str(slot)}

    async def unpublish(self, text: str, node_id: str) -> None:
        handle = Handle.parse(text)
        async with self.lock:
            if (
                await self._host_of(handle)
                and (guest := await self._guest(node_id))
                and _slot_of(handle, guest)
            ):
                await self.proxmox.call(
                    "PUT", f"{guest.path}/unlink", {"idlist": f"scsi{_slot_of(handle, guest)}"}
                )

    async def expand(self, text: str, size: int) -> int:
        handle, size = await self._existing(text), -(-size // _CHUNK) * _CHUNK
        for row in await self.proxmox.resources("vm"):
            if (guest := await self.proxmox.guest(row["vmid"])) and (slot := _slot_of(handle, guest)):
                body = {"disk": f"scsi{slot}", "size": f"{size // 2**20}M"}
                await self.proxmox.finish(await self.proxmox.call("PUT", f"{guest.path}/resize", body))
                return size
        raise ProxmoxError("cannot resize unpublished volumeID")

    async def _guest(self, node_id: str) -> Guest | None:
        name, _, vmid = node_id.partition("/")
        if vmid.isdigit():
            return await self.proxmox.guest(int(vmid))
        node = await self.client.find(f"{CORE}/nodes/{name}")
        return await self.proxmox.guest_behind(node) if node else None

    async def _existing(self, text: str) -> Handle:
        if not await self._host_of(handle := Handle.parse(text)):
            raise ProxmoxError(f"volume {text} not found")
        return handle

    async def _host_of(self, handle: Handle) -> str | None:
        if handle.zone:
            hosts = [
                row["node"] for row in await self.proxmox.call("GET", "/nodes") if row["node"] == handle.zone
            ]
        else:
            rows = await self.proxmox.resources("storage")
            hosts = [
                row["node"]
                for row in rows
                if (row["storage"], row["status"]) == (handle.storage, "available")
            ]
        return hosts[0] if hosts and await self._is_listed(handle, hosts[0]) else None

    async def _is_listed(self, handle: Handle, host: str) -> bool:
        path = f"/nodes/{host}/storage/{handle.storage}"
        await self.proxmox.call("GET", f"{path}/status")
        return any(
            row["volid"] == handle.volid for row in await self.proxmox.call("GET", f"{path}/content") or ()
        )


def _slot_of(handle: Handle, guest: Guest) -> int | None:
    return next((slot for slot in range(1, 30) if handle.disk in guest.config.get(f"scsi{slot}", "")), None)


def _wwn(slot: int) -> str:
    return "0x" + f"PVC-ID{slot:02}".encode().hex()
