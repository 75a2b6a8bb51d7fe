"""Serves placement groups, which keep their servers on different hosts."""

from typing import Literal

from tenantry.sandbox.sites.hetzner.api import common
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, Name, route
from tenantry.sandbox.sites.hetzner.model.errors import ApiError
from tenantry.sandbox.sites.hetzner.model.resources import PlacementGroup

_MOST_SERVERS = 10


class NewGroup(Body):
    name: Name
    type: Literal["spread"]
    labels: Labels | None = None


def _members(call: Call, group: PlacementGroup) -> list[int]:
    return [each.id for each in call.project.servers.values() if each.placement_group == group.id]


def view(call: Call, group: PlacementGroup) -> Json:
    return common.basics(group) | {"type": "spread", "servers": _members(call, group)}


common.serve_reads(PlacementGroup, view, "type")
common.serve_update(PlacementGroup, view)


def require_room(call: Call, group_id: int) -> None:
    if len(_members(call, call.project.get(PlacementGroup, group_id))) >= _MOST_SERVERS:
        raise ApiError("placement_error", f"a placement group holds at most {_MOST_SERVERS} servers")


@route("POST", "/placement_groups")
def create_group(call: Call, body: NewGroup) -> Json:
    call.project.require_free_name(PlacementGroup, body.name)
    call.project.require_room(placement_groups=1)
    group = PlacementGroup(id=call.cloud.new_id(), name=body.name, labels=body.labels or {})
    return {"placement_group": view(call, call.project.add(group))}


@route("DELETE", "/placement_groups/{id}")
def delete_group(call: Call) -> None:
    group = call.deletable(PlacementGroup)
    if _members(call, group):
        raise ApiError("resource_in_use", f"placement group {group.id} still holds servers")
    call.project.remove(group)
