"""Serves the routes over HTTP, with logins, injected faults and the request log."""

import asyncio
import copy
import inspect
import json
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from tenantry.sandbox.faults import Fault, Faults
from tenantry.sandbox.sites.proxmox import api
from tenantry.sandbox.sites.proxmox.dispatch import routing
from tenantry.sandbox.sites.proxmox.model.access import has_expired
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError

_NOT_LOGGED = ("password",)


class Server:
    """Serves one datacenter's API. Like pveproxy, it holds back the answer to a login that it refuses."""

    def __init__(self, site: Datacenter, request_log: Path, refused_login_seconds: float = 3) -> None:
        api.load()
        self._refused_login_seconds = refused_login_seconds
        self._site = site
        self._request_log = request_log
        request_log.touch()
        # This one stands for a load balancer: the first host that is up serves the call.
        self.application = self.application_of(None)

    def application_of(self, host: str | None) -> web.Application:
        """Returns one host's own API, which shares that host's fate."""
        application = web.Application(client_max_size=512 * 1024)
        application.router.add_route("*", "/api2/json{path:.*}", partial(self._handle, host))
        return application

    def _seen_from(self, host: str | None) -> Datacenter:
        if host is None or not self._site.faults.is_cut_off(host):
            return self._site
        alone = copy.copy(self._site)
        alone.faults = Faults()
        alone.faults.active = [Fault(host=other) for other in alone.hosts if other != host]
        return alone

    async def _handle(self, host: str | None, request: web.Request) -> web.Response:
        if host and not (self._site.is_online(host) or self._site.faults.is_cut_off(host)):
            if request.transport:
                request.transport.abort()
            return web.Response(status=503)
        try:
            await request.read()
        except ConnectionError:
            # Its client was killed halfway through sending it, so there is no request to log.
            return web.Response(status=400)
        path = "/" + request.match_info["path"].strip("/")
        record: dict[str, Any] = {"time": time.time(), "method": request.method, "path": path}
        record |= {"host": host} if host else {}
        try:
            response = web.json_response({"data": await self._answer(host, request, path, record)})
        except ApiError as error:
            record["error"] = [str(error), error.fields]
            await asyncio.sleep(self._refused_login_seconds if error.status == 401 else 0)
            response = self._failure(error)
        with self._request_log.open("a") as file:
            print(json.dumps({**record, "status": response.status}), file=file)
        return response

    async def _answer(self, host: str | None, request: web.Request, path: str, record: dict[str, Any]) -> Any:
        is_login = (request.method, path) == ("POST", "/access/ticket")
        record["principal"] = principal = "" if is_login else self._authenticate(request)
        route, in_path = routing.find(request.method, path)
        given = {**await _parameters(request), **in_path}
        record["route"] = route.path
        record["parameters"] = {name: "********" if name in _NOT_LOGGED else given[name] for name in given}

        fault = self._site.faults.for_request(request.method, path)
        if fault:
            await asyncio.sleep(fault.delay)
            if fault.effect == "fail":
                raise ApiError(fault.message, fault.status)
            if fault.effect == "ignore":
                return None
        served_by = host or self._site.first_online_host
        result = route.serve(self._seen_from(host), principal, given, served_by)
        if inspect.isawaitable(result):
            is_forwarded = in_path.get("node", served_by) != served_by
            try:
                result = await asyncio.wait_for(result, self._site.forward_seconds if is_forwarded else None)
            except TimeoutError:
                raise ApiError("Connection timed out", 596) from None
        if fault and fault.effect == "lose-reply":
            raise ApiError("Connection timed out", 596)
        return result

    def _authenticate(self, request: web.Request) -> str:
        users = self._site.access.users
        header = request.headers.get("Authorization", "")
        if header.startswith("PVEAPIToken="):
            principal, _, secret = header.removeprefix("PVEAPIToken=").partition("=")
            name, _, token_name = principal.partition("!")
            token = users[name].tokens.get(token_name) if name in users else None
            if token and token.secret == secret and users[name].is_active and not has_expired(token.expire):
                return principal
            raise ApiError("Authentication failed!", 401)
        if "PVEAuthCookie" not in request.cookies:
            raise ApiError("No ticket", 401)
        name, csrf = self._site.tickets.get(unquote(request.cookies["PVEAuthCookie"]), ("", ""))
        forged = request.method != "GET" and request.headers.get("CSRFPreventionToken") != csrf
        if forged or name not in users or not users[name].is_active:
            raise ApiError("Authentication failed!", 401)
        return name

    def _failure(self, error: ApiError) -> web.Response:
        body: dict[str, Any] = {"data": None, **({"errors": error.fields} if error.fields else {})}
        if self._site.major >= 9:
            body["message"] = f"{error}\n"
        return web.json_response(body, status=error.status, reason=str(error).partition("\n")[0])


async def _parameters(request: web.Request) -> dict[str, Any]:
    if request.headers.get("Transfer-Encoding") == "chunked":
        raise ApiError("chunked transfer encoding not supported", 501)
    if not request.body_exists:
        return dict(request.query)
    if request.method in ("GET", "DELETE"):
        raise ApiError(f"Unexpected content for method '{request.method}'", 501)
    try:
        body = await (request.json() if request.content_type == "application/json" else request.post())
        return {**request.query, **body}
    except (ValueError, TypeError):
        raise ApiError("malformed JSON string", 400) from None
