"""Serves the pages, the API, the metrics and the webhook on one port."""

import asyncio
import base64
from collections import Counter
from contextlib import suppress
from ipaddress import ip_address

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from tenantry.automation.controller import overview, pages, webhooks
from tenantry.automation.controller.controller import Controller
from tenantry.automation.controller.metrics import Metrics, exposition
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.secret_variables import WEBHOOK_SECRET

_PUBLIC_PATHS = ("/healthz", "/webhook")
_BODY_SECONDS = 30
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Server:
    def __init__(self, controller: Controller, token: str, webhook_secret: str) -> None:
        self._controller, self._token, self._secret = controller, token, webhook_secret
        self._clock = controller.follower.clock
        self._deliveries: Counter[str] = Counter()
        self._pushed = asyncio.Event()
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(Metrics(controller, self._deliveries))
        prometheus_client.ProcessCollector(registry=self._registry)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._authorize])
        app.add_routes(
            [
                web.get("/", self._fleet_page),
                web.get("/tenants/{name}", self._tenant_page),
                web.get("/api/v1/fleet", self._fleet),
                web.get("/api/v1/tenants/{name}", self._tenant),
                web.post("/api/v1/tenants/{name}/reconcile", self._request),
                web.get("/metrics", self._metrics),
                web.get("/healthz", self._health),
                web.post("/webhook", self._webhook),
            ]
        )
        return app

    async def pass_on_pushes(self) -> None:
        """Tells the other replicas of pushes, at most once a second however many webhooks arrive."""
        while await self._pushed.wait():
            self._pushed.clear()
            with suppress(TenantryError, OSError):  # then their own poll finds it
                await asyncio.to_thread(self._controller.tell_other_replicas_of_a_push)
            await asyncio.sleep(1)

    @web.middleware
    async def _authorize(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _PUBLIC_PATHS:
            if self._token and not webhooks.secrets_match(_token_in(request), self._token):
                challenge = {"WWW-Authenticate": 'Basic realm="Tenantry: the password is the token"'}
                raise web.HTTPUnauthorized(
                    headers=challenge, text="Give the token as a bearer, or as the password.\n"
                )
            # Without these checks, any web page could reach it through the operator's browser.
            is_local = is_loopback(request.host.rpartition(":")[0].strip("[]") or request.host)
            if not (self._token or is_local) or (request.method == "POST" and "Origin" in request.headers):
                raise web.HTTPForbidden(
                    text="This answers only to its loopback address, and to no web page.\n"
                )
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def _fleet_page(self, _: web.Request) -> web.Response:
        page = await asyncio.to_thread(
            lambda: pages.fleet(overview.of_the_fleet(self._controller), self._clock.now())
        )
        return web.Response(text=page, content_type="text/html")

    async def _tenant_page(self, request: web.Request) -> web.Response:
        return web.Response(
            text=pages.tenant(self._tenant_view(request), self._clock.now()), content_type="text/html"
        )

    async def _fleet(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(overview.of_the_fleet, self._controller))

    async def _tenant(self, request: web.Request) -> web.Response:
        return web.json_response(self._tenant_view(request))

    async def _request(self, request: web.Request) -> web.Response:
        name = self._tenant_view(request)["tenant"]
        try:
            await asyncio.to_thread(self._controller.on_request, name)
        except (TenantryError, OSError):
            raise web.HTTPServiceUnavailable(
                text="The replica that holds its site could not be told.\n"
            ) from None
        return web.json_response(
            {"queued": name, "paused": self._controller.assessor.desired.settings.policy_for(name).paused},
            status=202,
        )

    async def _metrics(self, _: web.Request) -> web.Response:
        body = await asyncio.to_thread(exposition, self._registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _health(self, _: web.Request) -> web.Response:
        is_stalled = self._controller.is_stalled
        return web.Response(status=503 if is_stalled else 200, text="stalled\n" if is_stalled else "ok\n")

    async def _webhook(self, request: web.Request) -> web.Response:
        if not self._secret:
            raise web.HTTPNotFound(text=f"Webhooks are off until {WEBHOOK_SECRET} is set.\n")
        outcome, status = await self._verify(request)
        self._deliveries[outcome] += 1
        if outcome == "accepted":
            self._controller.on_push()
            self._pushed.set()
        return web.Response(status=status, text=f"{outcome}\n")

    async def _verify(self, request: web.Request) -> tuple[str, int]:
        """Reads a delivery, and returns its outcome and the HTTP status to answer with."""
        delivery = webhooks.Delivery(self._secret, request.headers)
        if not delivery.has_proof:
            return "forged", 401
        if (request.content_length or 0) > webhooks.MOST_BYTES:
            return "oversized", 413
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    delivery.feed(chunk)
                    if delivery.size > webhooks.MOST_BYTES:
                        return "oversized", 413
        except (OSError, web.RequestPayloadError):
            return "incomplete", 408
        return ("accepted", 202) if delivery.is_genuine else ("forged", 401)

    def _tenant_view(self, request: web.Request) -> overview.View:
        if view := overview.of_a_tenant(self._controller, request.match_info["name"]):
            return view
        raise web.HTTPNotFound(text="There is no such tenant.\n")


def _token_in(request: web.Request) -> str:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return given if scheme.lower() == "bearer" else ""
    with suppress(ValueError):
        return base64.b64decode(given).decode().partition(":")[2]
    return ""
