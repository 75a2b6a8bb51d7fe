"""Switches, resizes, attaches and protects servers."""

import asyncio
from typing import Literal

from tenantry.sandbox.sites.hetzner.api import (
    actions,
    catalogue,
    common,
    images,
    networks,
    placement_groups,
    servers,
)
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, route
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.catalogue import SERVER_TYPES
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid
from tenantry.sandbox.sites.hetzner.model.resources import Image, Server


class NewType(Body):
    server_type: int | str
    upgrade_disk: bool


class Protection(common.Protection):
    rebuild: bool | None = None


class Placement(Body):
    placement_group: int


class NewSnapshot(Body):
    type: Literal["snapshot"] = "snapshot"
    description: str = ""
    labels: Labels | None = None


def _stopped(call: Call) -> Server:
    server = call.unlocked(Server)
    if server.status != "off":
        raise ApiError("server_not_stopped", f"server {server.id} must be off")
    return server


def _startable(call: Call) -> Server:
    server = call.unlocked(Server)
    if not server.private and not wiring.has_public_interface(call.project, server):
        raise ApiError("service_error", "a server cannot start without a public or a private interface")
    return server


@route("POST", "/servers/{id}/actions/poweron")
def power_on(call: Call) -> Json:
    server = _startable(call)
    return actions.answer(call.start("start_server", [server], server.power_on))


@route("POST", "/servers/{id}/actions/poweroff")
def power_off(call: Call) -> Json:
    server = call.unlocked(Server)
    return actions.answer(call.start("stop_server", [server], server.power_off))


@route("POST", "/servers/{id}/actions/reset")
def reset(call: Call) -> Json:
    server = _startable(call)
    return actions.answer(call.start("reset_server", [server], server.reset))


@route("POST", "/servers/{id}/actions/reboot")
def reboot(call: Call) -> Json:
    server = call.unlocked(Server)

    def signal() -> None:
        if server.has_power:
            server.reset()

    return actions.answer(call.start("reboot_server", [server], signal))


@route("POST", "/servers/{id}/actions/shutdown")
def shut_down(call: Call) -> Json:
    """Succeeds once the guest has been asked. The server goes off a little later."""
    server = call.unlocked(Server)
    boot = server.boots

    def halt() -> None:
        if server.has_power and server.boots == boot:
            server.power_off()

    def signal() -> None:
        asyncio.get_running_loop().call_later(call.cloud.shutdown_seconds, halt)

    return actions.answer(call.start("shutdown_server", [server], signal))


@route("POST", "/servers/{id}/actions/change_type")
def change_type(call: Call, body: NewType) -> Json:
    """Moves the server to another type, and then starts it, as Hetzner's document says."""
    server, wanted = _stopped(call), catalogue.named(SERVER_TYPES, "server_type", body.server_type)
    place = server.location.name
    is_sold = place in wanted.locations and place not in wanted.retired_in
    if not is_sold or wanted.architecture != server.type.architecture or wanted.disk < server.disk:
        raise ApiError("invalid_server_type", f"server {server.id} cannot become a {wanted.name}")
    call.project.require_room(cores=wanted.cores - server.type.cores)
    servers.require_stock(call, wanted, server.location)
    server.status = "migrating"

    def change() -> None:
        server.type, server.disk = wanted, wanted.disk if body.upgrade_disk else server.disk
        server.power_on()

    return actions.answer(call.start("change_server_type", [server], change, server.power_off))


@route("POST", "/servers/{id}/actions/attach_to_network")
def attach_to_network(call: Call, body: networks.Attachment) -> Json:
    server = call.unlocked(Server)
    servers.require_room_for_network(call, list(server.private), body.network)
    return networks.attach(call, server, body)


@route("POST", "/servers/{id}/actions/detach_from_network")
def detach_from_network(call: Call, body: networks.Detachment) -> Json:
    return networks.detach(call, call.unlocked(Server), body.network)


@route("POST", "/servers/{id}/actions/add_to_placement_group")
def add_to_placement_group(call: Call, body: Placement) -> Json:
    server = _stopped(call)
    if server.placement_group:
        raise ApiError("service_error", f"server {server.id} is already in a placement group")
    placement_groups.require_room(call, body.placement_group)
    server.placement_group = body.placement_group
    action = call.start("add_to_placement_group", [server], undo=lambda: _leave_group(server))
    return actions.answer(action)


@route("POST", "/servers/{id}/actions/remove_from_placement_group")
def remove_from_placement_group(call: Call) -> Json:
    server = call.unlocked(Server)
    return actions.answer(call.start("remove_from_placement_group", [server], lambda: _leave_group(server)))


def _leave_group(server: Server) -> None:
    server.placement_group = None


@route("POST", "/servers/{id}/actions/change_protection")
def change_protection(call: Call, body: Protection) -> Json:
    if body.delete != body.rebuild:
        raise invalid("rebuild", "delete and rebuild must have the same value")
    return common.protect(call, call.unlocked(Server), body.delete)


@route("POST", "/servers/{id}/actions/create_image")
def create_image(call: Call, body: NewSnapshot) -> Json:
    server = call.unlocked(Server)
    image = Image(
        id=call.cloud.new_id(),
        name="",
        description=body.description,
        labels=body.labels or {},
        architecture=server.type.architecture,
        disk=server.disk,
        status="creating",
        talos=server.image.talos,
        schematic=server.image.schematic,
    )
    action = call.start(
        "create_image",
        [server, call.project.add(image)],
        lambda: setattr(image, "status", "available"),
        lambda: call.project.remove(image),
    )
    return {"image": images.view(call, image), **actions.answer(action)}
