"""The sandbox's own API: faults, root's shell, static machines, who reaches whom, and checkpoints."""

import secrets
from ipaddress import IPv4Address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tenantry.sandbox.checkpoint import Checkpoint
from tenantry.sandbox.faults import Fault
from tenantry.sandbox.record import SandboxRecord
from tenantry.sandbox.sites.interface import Connection, SimulatedSite


def application(record: SandboxRecord, site: SimulatedSite) -> web.Application:
    async def add_fault(request: web.Request) -> web.Response:
        fault = Fault.model_validate_json(await request.text())
        site.check(fault)
        site.faults.active.append(fault)
        return web.Response()

    async def list_faults(_: web.Request) -> web.Response:
        return web.json_response([fault.model_dump(mode="json") for fault in site.faults.active])

    async def clear_faults(_: web.Request) -> web.Response:
        site.faults.active.clear()
        return web.Response()

    async def run_as_root(request: web.Request) -> web.Response:
        return web.Response(text=site.as_root(await request.text()))

    async def add_machine(request: web.Request) -> web.Response:
        if (address := IPv4Address(await request.text())) not in record.subnet:
            raise ValueError(f"{address} is outside the sandbox's {record.subnet}.")
        site.hypervisor.add_static(str(address))
        return web.Response()

    async def judge_connection(request: web.Request) -> web.Response:
        return web.json_response(site.connects(Connection(*await request.json())))

    app = web.Application(middlewares=[_guard(record.control_token)])
    app.router.add_post("/faults", add_fault)
    app.router.add_get("/faults", list_faults)
    app.router.add_delete("/faults", clear_faults)
    app.router.add_post("/root", run_as_root)
    app.router.add_post("/machines", add_machine)
    app.router.add_post("/connections", judge_connection)
    _add_checkpoint_routes(app, site)
    return app


def _add_checkpoint_routes(app: web.Application, site: SimulatedSite) -> None:
    saved: Checkpoint | None = None

    async def save(_: web.Request) -> web.Response:
        nonlocal saved
        saved = Checkpoint(site)
        return web.Response()

    async def restore(_: web.Request) -> web.Response:
        if saved is None:
            raise ValueError("No checkpoint was saved.")
        await saved.restore()
        return web.Response()

    app.router.add_put("/checkpoint", save)
    app.router.add_post("/checkpoint/restore", restore)


def _guard(token: str) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not secrets.compare_digest(request.headers.get("Authorization", ""), token):
            raise web.HTTPUnauthorized
        try:
            return await handler(request)
        except ValueError as error:
            raise web.HTTPBadRequest(text=str(error)) from None

    return guard
