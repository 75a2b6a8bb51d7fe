"""The sandbox's own API: faults, root's shell, static machines, who reaches whom, and checkpoints."""

import secrets
from ipaddress import IPv4Address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tenantry.sandbox.faults import Fault
from tenantry.sandbox.record import SandboxRecord
from tenantry.sandbox.sites.proxmox import root_shell, wiring
from tenantry.sandbox.sites.proxmox.checkpoint import Checkpoint
from tenantry.sandbox.sites.proxmox.hypervisor import Hypervisor
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError


def application(record: SandboxRecord, site: Datacenter, hypervisor: Hypervisor) -> web.Application:
    async def add_fault(request: web.Request) -> web.Response:
        fault = Fault.model_validate_json(await request.text())
        if fault.host and fault.host not in site.hosts:
            raise ValueError(f"There is no host {fault.host}; choose from {', '.join(site.hosts)}.")
        site.faults.active.append(fault)
        return web.Response()

    async def list_faults(_: web.Request) -> web.Response:
        return web.json_response([fault.model_dump(mode="json") for fault in site.faults.active])

    async def clear_faults(_: web.Request) -> web.Response:
        site.faults.active.clear()
        return web.Response()

    async def run_as_root(request: web.Request) -> web.Response:
        return web.Response(text=root_shell.run(site, await request.text()))

    async def add_machine(request: web.Request) -> web.Response:
        if (address := IPv4Address(await request.text())) not in record.subnet:
            raise ValueError(f"{address} is outside the sandbox's {record.subnet}.")
        hypervisor.add_static(str(address))
        return web.Response()

    async def judge_connection(request: web.Request) -> web.Response:
        sender, source, dest, protocol, port = await request.json()
        passes = wiring.connects(site, wiring.vm_at(site, sender), source, dest, protocol, port)
        return web.json_response(passes)

    app = web.Application(middlewares=[_guard(record.control_token)])
    app.router.add_post("/faults", add_fault)
    app.router.add_get("/faults", list_faults)
    app.router.add_delete("/faults", clear_faults)
    app.router.add_post("/root", run_as_root)
    app.router.add_post("/machines", add_machine)
    app.router.add_post("/connections", judge_connection)
    _add_checkpoint_routes(app, site, hypervisor)
    return app


def _add_checkpoint_routes(app: web.Application, site: Datacenter, hypervisor: Hypervisor) -> None:
    saved: Checkpoint | None = None

    async def save(_: web.Request) -> web.Response:
        nonlocal saved
        saved = Checkpoint(site, hypervisor)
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
        except (ApiError, ValueError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None

    return guard
