import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tenantry.sandbox.kubernetes.client import CORE, Client, KubernetesError, Login


def test_a_watch_that_a_stopping_api_server_refuses_in_plain_text_fails_like_any_other():
    async def refuse(_):
        return web.Response(status=429, text="The apiserver is shutting down, please try again later.\n")

    async def watch():
        async with RawTestServer(refuse) as server, Client(Login(str(server.make_url("")), "")) as client:
            await anext(client.watch(f"{CORE}/nodes", "1"))

    with (
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        pytest.raises(KubernetesError, match="is shutting down"),
    ):
        runner.run(watch())
