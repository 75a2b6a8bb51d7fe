"""How the CCM and the CSI controller find Hetzner's API in their environment, and call it."""

import asyncio
from typing import Any

import aiohttp
from yarl import URL

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.workloads.process import SiteError

_PUBLIC_ENDPOINT = "https://api.hetzner.cloud/v1"
_TRUTH = dict.fromkeys(["1", "t", "T", "true", "True", "TRUE"], True) | dict.fromkeys(
    ["0", "f", "F", "false", "False", "FALSE"], False
)


class HcloudError(SiteError):
    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(f"{message} ({code})" if code else message)
        self.code = code


def is_enabled(container: Container, variable: str, *, default: bool) -> bool:
    text = container.environment.get(variable, str(default))
    if text not in _TRUTH:
        raise ExitError(f"failed to parse {variable}: {text!r} is no boolean")
    return _TRUTH[text]


def from_metadata(container: Container, key: str) -> str:
    """Returns what the metadata service would say. Only a cloud server has one, and nothing is dialled."""
    try:
        return container.shared.host.hardware.metadata[key]
    except KeyError:
        raise HcloudError("the metadata service does not answer: this is no Hetzner Cloud server") from None


class Hcloud:
    def __init__(self, container: Container) -> None:
        environment = container.environment
        file = environment.get("HCLOUD_TOKEN_FILE")
        self._token = environment.get("HCLOUD_TOKEN", container.read(file).strip() if file else "")
        if not self._token:
            raise ExitError("HCLOUD_TOKEN or HCLOUD_TOKEN_FILE is required")
        self._endpoint = (environment.get("HCLOUD_ENDPOINT") or _PUBLIC_ENDPOINT).rstrip("/")
        self._container = container

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        url, headers = URL(f"{self._endpoint}{path}"), {"Authorization": f"Bearer {self._token}"}
        try:
            routed = url.with_host(await self._container.route_to(url))
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=15)) as session,
                session.request(method, routed, json=body, headers=headers) as reply,
            ):
                answer: Json = await reply.json() if reply.content_type == "application/json" else {}
        except (aiohttp.ClientError, OSError) as error:
            raise HcloudError(f"{method} {url}: {error}") from None
        if not reply.ok:
            problem = answer.get("error", {})
            raise HcloudError(problem.get("message", f"status {reply.status}"), problem.get("code", ""))
        return answer

    async def by_id(self, kind: str, number: str) -> Any:
        """Returns a `server`, `volume` or `network`, or None if there is none."""
        try:
            return (await self.call("GET", f"/{kind}s/{number}"))[kind] if number.isdigit() else None
        except HcloudError as error:
            if error.code == "not_found":
                return None
            raise

    async def by_name(self, kind: str, name: str) -> Any:
        found = await self.call("GET", str(URL(f"/{kind}s").with_query(name=name)))
        return next(iter(found[f"{kind}s"]), None)

    async def all(self, kind: str) -> list[Json]:
        found: list[Json] = []
        page = 1
        while page:
            answer = await self.call("GET", f"/{kind}s?per_page=50&page={page}")
            found += answer[f"{kind}s"]
            page = answer["meta"]["pagination"]["next_page"]
        return found

    async def finish(self, action: Json) -> None:
        while action["status"] == "running":
            await asyncio.sleep(0.5)
            action = (await self.call("GET", f"/actions/{action['id']}"))["action"]
        if action["status"] == "error":
            raise HcloudError(action["error"]["message"], action["error"]["code"])
