"""Serves volumes, each of which is attached to at most one server in its own location."""

from typing import Annotated, Literal

from pydantic import Field

from tenantry.sandbox.sites.hetzner.api import actions, catalogue, common
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, route
from tenantry.sandbox.sites.hetzner.model.catalogue import LOCATIONS
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid
from tenantry.sandbox.sites.hetzner.model.resources import Action, Server, Volume

_MOST_PER_SERVER = 16


class Size(Body):
    size: Annotated[int, Field(ge=10, le=10_240)]


class NewVolume(Size):
    name: Annotated[str, Field(pattern=r"^[a-zA-Z0-9]([a-zA-Z0-9._-]{0,62}[a-zA-Z0-9])?$")]
    labels: Labels | None = None
    location: int | str | None = None
    server: int | None = None
    format: Literal["ext4", "xfs"] | None = None
    automount: Literal[False] = False


class Attachment(Body):
    server: int
    automount: Literal[False] = False


def view(call: Call, volume: Volume) -> Json:
    return common.basics(volume) | {
        "size": volume.size,
        "location": catalogue.location_view(volume.location),
        "server": volume.server,
        "status": volume.status,
        "format": volume.format,
        "linux_device": volume.linux_device,
        "protection": {"delete": volume.is_protected},
    }


common.serve_reads(Volume, view, "status")
common.serve_update(Volume, view)
common.serve_actions(Volume)
common.serve_protection(Volume)


def _server_with_room(call: Call, server_id: int) -> Server:
    server = call.unlocked(Server, server_id)
    if sum(each.server == server.id for each in call.project.volumes.values()) >= _MOST_PER_SERVER:
        raise ApiError("resource_limit_exceeded", f"a server has at most {_MOST_PER_SERVER} volumes")
    return server


def _attach(call: Call, volume: Volume, server: Server, after: Action | None = None) -> Action:
    return call.start(
        "attach_volume", [volume, server], lambda: setattr(volume, "server", server.id), after=after
    )


@route("POST", "/volumes")
def create_volume(call: Call, body: NewVolume) -> Json:
    if (body.server is None) == (body.location is None):
        raise invalid("location", "give either a location or a server")
    server = None if body.server is None else _server_with_room(call, body.server)
    location = server.location if server else catalogue.named(LOCATIONS, "location", str(body.location))
    call.project.require_free_name(Volume, body.name)
    call.project.require_room(volume_gb=body.size)
    volume = Volume(
        id=call.cloud.new_id(),
        name=body.name,
        labels=body.labels or {},
        size=body.size,
        location=location,
        format=body.format,
    )
    made = call.start(
        "create_volume",
        [call.project.add(volume)],
        lambda: setattr(volume, "status", "available"),
        lambda: call.project.remove(volume),
    )
    following = [actions.view(_attach(call, volume, server, made))] if server else []
    return {"volume": view(call, volume), "action": actions.view(made), "next_actions": following}


@route("DELETE", "/volumes/{id}")
def delete_volume(call: Call) -> None:
    volume = call.deletable(Volume)
    if volume.server:
        raise ApiError("resource_in_use", f"volume {volume.id} is still attached")
    call.project.remove(volume)


@route("POST", "/volumes/{id}/actions/attach")
def attach(call: Call, body: Attachment) -> Json:
    volume = call.unlocked(Volume)
    if volume.server:
        raise ApiError("volume_already_attached", f"volume {volume.id} is already attached")
    server = _server_with_room(call, body.server)
    if server.location != volume.location:
        raise invalid("server", "it is in another location than the volume")
    return actions.answer(_attach(call, volume, server))


@route("POST", "/volumes/{id}/actions/detach")
def detach(call: Call) -> Json:
    volume = call.unlocked(Volume)
    holders = [call.unlocked(Server, volume.server)] if volume.server in call.project.servers else []
    action = call.start("detach_volume", [volume, *holders], lambda: setattr(volume, "server", None))
    return actions.answer(action)


@route("POST", "/volumes/{id}/actions/resize")
def resize(call: Call, body: Size) -> Json:
    volume = call.unlocked(Volume)
    if body.size <= volume.size:
        raise invalid("size", "a volume can only grow")
    call.project.require_room(volume_gb=body.size - volume.size)
    return actions.answer(call.start("resize_volume", [volume], lambda: setattr(volume, "size", body.size)))
