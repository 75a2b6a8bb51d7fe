"""The config file that the CCM and the CSI controller share, and their way of calling Proxmox."""

import asyncio
import base64
import re
from dataclasses import dataclass
from typing import Any

import aiohttp
import yaml
from yarl import URL

from tenantry.sandbox.certificates import client_context
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.workloads.process import SiteError

_SYSTEM_ROOTS = "/etc/ssl/certs/ca-certificates.crt"


class ProxmoxError(SiteError):
    pass


@dataclass(frozen=True)
class Guest:
    vmid: int
    host: str
    status: Json
    config: Json

    @property
    def path(self) -> str:
        return f"/nodes/{self.host}/qemu/{self.vmid}"

    @property
    def smbios(self) -> dict[str, str]:
        fields = dict(part.partition("=")[::2] for part in self.config.get("smbios1", "").split(","))
        if fields.pop("base64", "0") == "1":
            return {
                key: text if key == "uuid" else base64.b64decode(text).decode()
                for key, text in fields.items()
            }
        return fields

    def is_behind(self, node: Json) -> bool:
        same_uuid = self.smbios.get("uuid", "").lower() == node["status"]["nodeInfo"]["systemUUID"].lower()
        return bool(same_uuid and self.status["name"].startswith(node["metadata"]["name"]))


class Proxmox:
    def __init__(self, container: Container, config_path: str) -> None:
        """Reads the controller's config file. Unknown keys in it are ignored, as they are upstream."""
        try:
            config = yaml.safe_load(container.read(config_path))
            cluster = config["clusters"][0]
            self.region: str = cluster["region"]
            self.features: Json = config.get("features") or {}
            self._url = URL(cluster["url"])
            token = (
                cluster.get(key) or container.read(cluster[f"{key}_file"])
                for key in ("token_id", "token_secret")
            )
            self._authorization = "PVEAPIToken=" + "=".join(part.strip() for part in token)
        except (yaml.YAMLError, LookupError, TypeError) as error:
            raise ExitError(f"failed to read config: invalid or missing {error}") from None
        self._container = container
        self._tls = not cluster.get("insecure") and client_context(_roots(container))

    async def call(self, method: str, path: str, body: Json | None = None) -> Any:
        try:
            url = await self._routed(URL(f"{self._url}{path}"))
            name = self._url.host if url.scheme == "https" else None
            headers = {"Authorization": self._authorization}
            async with (
                aiohttp.ClientSession(headers=headers) as session,
                session.request(method, url, json=body, ssl=self._tls, server_hostname=name) as reply,
            ):
                answer = await reply.json() if reply.content_type == "application/json" else {}
        except aiohttp.ServerDisconnectedError:
            raise ProxmoxError(f'{method} "{self._url}{path}": EOF') from None
        except (aiohttp.ClientError, OSError) as error:
            raise ProxmoxError(f'{method} "{self._url}{path}": {error}') from None
        if reply.status in (401, 403):
            raise ProxmoxError("not authorized to access endpoint")
        if reply.status in (400, 500, 501):
            raise ProxmoxError(f"{reply.reason} {answer.get('errors', '')}".strip())
        return answer.get("data")

    async def resources(self, kind: str) -> list[Json]:
        return await self.call("GET", f"/cluster/resources?type={kind}") or []

    async def guest(self, vmid: int) -> Guest | None:
        """Returns the VM with this id, or None. To the controllers, a VM that they cannot see is gone."""
        rows = [row for row in await self.resources("vm") if row["vmid"] == vmid]
        return await self._read(rows[0]) if rows else None

    async def guest_behind(self, node: Json) -> Guest | None:
        by_provider_id = re.fullmatch(r"proxmox://([^/]+)/(\d+)", node["spec"].get("providerID", ""))
        if by_provider_id and by_provider_id[1] != self.region:
            raise ProxmoxError(f"region {by_provider_id[1]} is not configured")
        annotated = node["metadata"].get("annotations", {}).get("proxmox.sinextra.dev/instance-id", "")
        if vmid := by_provider_id[2] if by_provider_id else annotated.isdigit() and annotated:
            return await self.guest(int(vmid))
        # A VM whose status is unknown is passed over, and is an error only if no other VM matches.
        rows = await self.resources("vm")
        for row in (each for each in rows if each["status"] != "unknown"):
            is_named = row["name"].startswith(node["metadata"]["name"])
            if is_named and (guest := await self._read(row)).is_behind(node):
                return guest
        if unknown := [row["vmid"] for row in rows if row["status"] == "unknown"]:
            raise ProxmoxError(f"VM {unknown[0]} is inaccessible")
        return None

    async def finish(self, upid: str) -> Json:
        path = f"/nodes/{upid.split(':')[1]}/tasks/{upid}/status"
        while (status := await self.call("GET", path) or {}).get("status") != "stopped":
            await asyncio.sleep(0.5)
        return status

    async def _routed(self, url: URL) -> URL:
        if url.host != "127.0.0.1":
            return url.with_host(await self._container.route_to(url))
        if port := self._container.shared.loopback.get(url.port or 0):
            return url.with_port(port)
        raise ConnectionError(f"dial tcp {url.host}:{url.port}: connect: connection refused")

    async def _read(self, row: Json) -> Guest:
        if row["status"] == "unknown":
            raise ProxmoxError(f"VM {row['vmid']} is inaccessible")
        path = f"/nodes/{row['node']}/qemu/{row['vmid']}"
        status, config = [await self.call("GET", f"{path}/{part}") for part in ("status/current", "config")]
        if not (status and config):
            raise ProxmoxError(f"VM {row['vmid']} gave an empty answer")
        return Guest(row["vmid"], row["node"], status, config)


def _roots(container: Container) -> str:
    try:
        return container.read(container.environment.get("SSL_CERT_FILE", _SYSTEM_ROOTS))
    except ExitError:
        return ""
