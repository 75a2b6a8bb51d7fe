"""CDI's importer. It fetches an image from inside its pod, so the namespace's NetworkPolicies apply."""

import asyncio
import json
from pathlib import Path

import aiohttp
from yarl import URL

from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.containers import Container, ExitError

_IMAGE = "image.json"


def folder_of(container: Container, claim: str | None = None) -> Path | None:
    """Returns the folder that stands for a claim of the pod, by default its first."""
    for volume in container.shared.pod["spec"]["volumes"]:
        if "persistentVolumeClaim" in volume and claim in (
            None,
            volume["persistentVolumeClaim"]["claimName"],
        ):
            return container.shared.volumes[volume["name"]].folder
    return None


def image_in(folder: Path) -> Json | None:
    """Returns the Talos version, schematic and platform that a disk would boot, if any."""
    return json.loads((folder / _IMAGE).read_text()) if (folder / _IMAGE).exists() else None


async def main(faults: Faults, container: Container) -> None:
    if not (url := container.environment["IMPORTER_ENDPOINT"]):
        return
    if fault := faults.for_task("import"):
        await asyncio.sleep(fault.delay)
        if fault.effect != "delay":
            raise ExitError(f"Unable to process data: {fault.message}")
    try:
        image = await _download(container, URL(url))
    except (aiohttp.ClientError, OSError) as error:
        raise ExitError(f"Unable to connect to http data source: {error}") from None
    folder = folder_of(container)
    assert folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _IMAGE).write_text(image)


async def _download(container: Container, url: URL) -> str:
    address = await container.route_to(url)
    async with (
        aiohttp.ClientSession() as session,
        session.get(url.with_host(address), allow_redirects=False) as reply,
    ):
        if reply.status != 200:
            raise ConnectionError(f"expected status code 200, got {reply.status}. Status: {reply.reason}")
        return json.dumps(await reply.json())
