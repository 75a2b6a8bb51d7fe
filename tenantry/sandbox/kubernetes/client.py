"""A small asynchronous Kubernetes client, for plain JSON."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NoReturn, Self

import aiohttp
import yaml
from yarl import URL

from tenantry.sandbox import background, loopback
from tenantry.sandbox.certificates import KeyPair, client_context

Json = dict[str, Any]

CORE = "/api/v1"
STORAGE = "/apis/storage.k8s.io/v1"


class KubernetesError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Login:
    server: str
    authority: str = field(repr=False)
    pair: KeyPair | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    @classmethod
    def from_kubeconfig(cls, text: str) -> Self:
        def named(kind: str, name: str) -> Any:
            return {entry["name"]: entry[kind] for entry in config[f"{kind}s"]}[name]

        try:
            config = yaml.safe_load(text)
            context = named("context", config["current-context"])
            cluster, user = named("cluster", context["cluster"]), named("user", context["user"])
            parts = {"crt": user.get("client-certificate-data"), "key": user.get("client-key-data")}
            authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
            return cls(
                cluster["server"], authority, parts["crt"] and KeyPair.from_talos(parts), user.get("token")
            )
        except (yaml.YAMLError, LookupError, TypeError, ValueError):
            raise KubernetesError("invalid configuration: the kubeconfig cannot be loaded") from None

    def as_kubeconfig(self, name: str) -> str:
        def encoded(pem: str) -> str:
            return base64.b64encode(pem.encode()).decode()

        cluster = {"server": self.server, "certificate-authority-data": encoded(self.authority)}
        user = {"token": self.token}
        if self.pair:
            user = {
                "client-certificate-data": encoded(self.pair.certificate),
                "client-key-data": encoded(self.pair.key),
            }
        entries = {"cluster": cluster, "user": user, "context": {"cluster": name, "user": name}}
        lists = {f"{kind}s": [{"name": name, kind: entry}] for kind, entry in entries.items()}
        return yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": name, **lists})


class Client:
    def __init__(self, login: Login) -> None:
        self.login = login
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=client_context(login.authority, login.pair)),
            headers={"Authorization": f"Bearer {login.token}"} if login.token else {},
            timeout=aiohttp.ClientTimeout(total=20),
            read_bufsize=2**22,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str) -> Json:
        return await self.request("GET", path)

    async def find(self, path: str) -> Json | None:
        return await self._tolerating(404, self.get(path))

    async def create(self, path: str, body: Json) -> Json | None:
        """Creates an object and returns it, or returns None if it exists already."""
        return await self._tolerating(409, self.request("POST", path, body))

    async def delete(self, path: str) -> None:
        await self._tolerating(404, self.request("DELETE", path))

    async def patch(self, path: str, body: Json | list[Json], kind: str = "merge") -> Json:
        return await self.request("PATCH", path, body, f"application/{kind}-patch+json")

    async def request(
        self, method: str, path: str, body: Json | list[Json] | None = None, kind: str = "application/json"
    ) -> Json:
        data = None if body is None else json.dumps(body)
        try:
            async with self._session.request(
                method, self._url(path), data=data, headers={"Content-Type": kind}
            ) as reply:
                answer: Json = await reply.json() if reply.content_type == "application/json" else {}
        except (aiohttp.ClientError, OSError) as error:
            raise KubernetesError(f"{method} {self.login.server}{path}: {error}") from None
        if not reply.ok:
            raise KubernetesError(answer.get("message", f"{method} {path}: {reply.status}"), reply.status)
        return answer

    async def watch(self, path: str, version: str) -> AsyncIterator[Json]:
        try:
            url = self._url(path).update_query(watch="1", resourceVersion=version)
            async with self._session.get(url, timeout=aiohttp.ClientTimeout()) as reply:
                if not reply.ok:  # a server that is stopping says so in plain text
                    refusal = (await reply.text()).strip()
                    raise KubernetesError(f"the watch of {path} was refused: {refusal}", reply.status)
                async for line in reply.content:
                    if (event := json.loads(line)).get("type", "ERROR") == "ERROR":
                        raise KubernetesError(f"the watch of {path} ended: {event.get('message', 'too old')}")
                    yield event
        except (aiohttp.ClientError, OSError) as error:
            raise KubernetesError(f"the watch of {path} ended: {error}") from None

    def _url(self, path: str) -> URL:
        url = URL(f"{self.login.server}{path}")
        loopback.require(url.host or "")
        return url

    async def _tolerating(self, status: int, request: Awaitable[Json]) -> Json | None:
        try:
            return await request
        except KubernetesError as error:
            if error.status == status:
                return None
            raise


async def reconcile(
    client: Client, path: str, handle: Callable[[list[Json]], Awaitable[None]], log: Callable[[str], None]
) -> NoReturn:
    """Calls `handle` with all objects of a list, whenever one changes and every few seconds."""
    objects: dict[str, Json] = {}
    changed = asyncio.Event()

    async def follow() -> NoReturn:
        while True:
            try:
                listed = await client.get(path)
                objects.clear()
                objects.update({each["metadata"]["uid"]: each for each in listed["items"]})
                changed.set()
                async for event in client.watch(path, listed["metadata"]["resourceVersion"]):
                    objects[event["object"]["metadata"]["uid"]] = event["object"]
                    if event["type"] == "DELETED":
                        del objects[event["object"]["metadata"]["uid"]]
                    changed.set()
            except KubernetesError as error:
                log(str(error))
            await asyncio.sleep(1)

    async with background.running(follow()):
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(3):
                    await changed.wait()
            changed.clear()
            try:
                await handle(list(objects.values()))
            except KubernetesError as error:
                log(str(error))
            await asyncio.sleep(0.1)


async def retry_until_done(attempt: Callable[[], Awaitable[Any]], log: Callable[[str], None]) -> Any:
    """Repeats an attempt until it neither fails nor returns None, and returns its result."""
    while True:
        try:
            if (result := await attempt()) is not None:
                return result
        except KubernetesError as error:
            log(str(error))
        await asyncio.sleep(0.5)


def now(precision: str = "seconds") -> str:
    return datetime.now(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def is_ready(node: Json) -> bool:
    return any(
        (each["type"], each["status"]) == ("Ready", "True") for each in node["status"].get("conditions", ())
    )
