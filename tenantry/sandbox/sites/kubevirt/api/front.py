"""The site's endpoint. It passes each request on to the real API server, logs it, and lets faults strike it.

It adds no credential of its own. A client certificate cannot pass, so a caller needs a token.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from tenantry.sandbox.certificates import client_context
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes.client import Login
from tenantry.sandbox.sites.kubevirt.api import statuses

_OF_ONE_CONNECTION = {"host", "connection", "content-length", "transfer-encoding"}


@asynccontextmanager
async def application(api: Login, faults: Faults, request_log: Path) -> AsyncIterator[web.Application]:
    async def handle(request: web.Request) -> web.StreamResponse:
        def log(response: web.StreamResponse) -> web.StreamResponse:
            record = {"time": time.time(), "method": request.method, "path": request.path}
            with request_log.open("a") as file:
                print(
                    json.dumps({**record, "query": dict(request.query), "status": response.status}), file=file
                )
            return response

        url = URL(f"{api.server}{request.raw_path}", encoded=True)
        if fault := faults.for_request(request.method, request.path):
            await asyncio.sleep(fault.delay)
            if fault.effect == "fail":
                return log(statuses.failure(fault.status, fault.message))
            if fault.effect == "ignore" and request.method != "GET":
                url = url.update_query(dryRun="All")
        try:
            body, headers = await request.read(), _end_to_end(request.headers)
            async with session.request(
                request.method, url, data=body or None, headers=headers, allow_redirects=False
            ) as reply:
                if fault and fault.effect == "lose-reply":
                    return log(statuses.failure(504, "the request was not answered in time"))
                response = log(web.StreamResponse(status=reply.status, headers=_end_to_end(reply.headers)))
                # Either side may leave in the middle of a watch.
                with suppress(aiohttp.ClientError, OSError):
                    await response.prepare(request)
                    async for chunk in reply.content.iter_any():
                        await response.write(chunk)
                return response
        except (aiohttp.ClientError, OSError) as error:
            return log(statuses.failure(503, f"the API server does not answer: {error}"))

    request_log.touch()
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=client_context(api.authority), limit=0),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Content-Type", "User-Agent"),
    ) as session:
        app = web.Application(client_max_size=2**23)
        app.router.add_route("*", "/{path:.*}", handle)
        yield app


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_CONNECTION]
