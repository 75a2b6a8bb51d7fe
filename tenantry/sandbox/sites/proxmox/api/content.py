"""The volumes on a storage, and downloads into it."""

import json
import re
from typing import Any

import aiohttp
from yarl import URL

from tenantry.sandbox import loopback
from tenantry.sandbox.sites.proxmox.api.storages import SEES_STORAGE
from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Both, Either, Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter
from tenantry.sandbox.sites.proxmox.model.storage import GIB, Volume, parse_size

_STORAGE = "/nodes/{node}/storage/{storage}"
_REACHES_OUT = Either(Has("/", "Sys.Audit Sys.Modify"), Has("/nodes/{node}", "Sys.AccessNetwork"))
_EXTENSIONS = {"iso": (".iso", ".img"), "import": (".qcow2", ".raw", ".vmdk", ".ova")}
_TALOS_IMAGE_BYTES = 4 * GIB + 150 * 2**20


@route(f"GET {_STORAGE}/content", SEES_STORAGE, "content vmid:vmid")
def list_content(call: Call) -> Any:
    rows = []
    for name, volume in call.site.stores.volumes(call["storage"], call["node"]).items():
        volid = f"{call['storage']}:{name}"
        try:
            call.require_volume(volid)
        except ApiError:
            continue
        if (call.get("content", volume.content), call.get("vmid", volume.owner)) == (
            volume.content,
            volume.owner,
        ):
            owner = {"vmid": volume.owner} if volume.owner else {}
            rows.append({"volid": volid, "content": volume.content, **_facts(volid, volume), **owner})
    return rows


@route(
    f"POST {_STORAGE}/content",
    Has("/storage/{storage}", "Datastore.AllocateSpace"),
    "vmid!:vmid filename! size!:kibibytes format:raw|qcow2",
)
def allocate(call: Call) -> Any:
    stores, owner = call.site.stores, call["vmid"]
    suffix = r"\.raw" if stores.storage(call["storage"]).type == "dir" else ""
    found = re.fullmatch(rf"vm-{owner}-([^/\s]+){suffix}", call["filename"])
    if not found:
        raise ApiError(f"illegal name '{call['filename']}' - should be 'vm-{owner}-*'")
    size = parse_size(f"{call['size']}K" if call["size"].isdigit() else call["size"])
    return stores.allocate(call["storage"], call["node"], Volume("images", size, owner), found[1])


@route(f"GET {_STORAGE}/content/{{volume}}", AnyLogin())
def read_volume(call: Call) -> Any:
    call.require_volume(volid := _volid(call))
    volume = call.site.stores.volume(volid, call["node"])
    return {"path": f"/dev/{volid.replace(':', '/')}", "used": 0, **_facts(volid, volume)}


@route(f"DELETE {_STORAGE}/content/{{volume}}", AnyLogin(), "delay:int")
def delete_volume(call: Call) -> Any:
    call.require(f"/storage/{call['storage']}", "Datastore.Allocate")
    volid = _volid(call)
    call.site.stores.volumes(call["storage"], call["node"])
    return call.task("imgdel", lambda: call.site.stores.free(volid, call["node"]))


@route("GET /nodes/{node}/query-url-metadata", _REACHES_OUT, "url! verify-certificates:bool")
async def query_url(call: Call) -> Any:
    await _fetch("HEAD", call["url"])
    return {
        "filename": URL(call["url"]).name,
        "mimetype": "application/octet-stream",
        "size": _TALOS_IMAGE_BYTES,
    }


@route(
    f"POST {_STORAGE}/download-url",
    Both(Has("/storage/{storage}", "Datastore.AllocateTemplate"), _REACHES_OUT),
    "url! filename! content!:iso|import verify-certificates:bool",
)
def download(call: Call) -> Any:
    stores, content = call.site.stores, call["content"]
    storage, volumes = stores.storage(call["storage"]), stores.volumes(call["storage"], call["node"])
    if storage.type != "dir" or content not in storage.content:
        raise ApiError(f"storage '{storage.name}' is not configured for content-type '{content}'")
    if not call["filename"].endswith(_EXTENSIONS[content]):
        raise bad_parameter("filename", "invalid filename or wrong extension")
    name = f"{content}/{re.sub(r'[^-_.A-Za-z0-9]', '_', call['filename'])}"

    async def work() -> None:
        if name in volumes:
            raise ApiError(f"refusing to override existing file '{name}'")
        volumes[name] = Volume(
            content, _TALOS_IMAGE_BYTES, image=json.loads(await _fetch("GET", call["url"]))
        )

    return call.task("download", work)


def _volid(call: Call) -> str:
    storage, _, name = call["volume"].rpartition(":")
    if storage not in ("", call["storage"]):
        raise bad_parameter("volume", f"storage ID mismatch ({storage} != {call['storage']})")
    return f"{call['storage']}:{name}"


def _facts(volid: str, volume: Volume) -> dict[str, Any]:
    return {"size": volume.size, "format": "qcow2" if volid.endswith(".qcow2") else "raw"}


async def _fetch(method: str, url: str) -> bytes:
    try:
        loopback.require(URL(url).host or "")
        async with aiohttp.request(method, url, allow_redirects=False) as response:
            if response.status != 200:
                raise ApiError(f"invalid server response: '{response.status} {response.reason}'")
            return await response.read()
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ApiError(f"invalid server response: '500 {error}'") from None
