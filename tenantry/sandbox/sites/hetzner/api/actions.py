"""Tells how actions are going."""

from tenantry.sandbox.sites.hetzner.api import listing
from tenantry.sandbox.sites.hetzner.api.routing import Call, Json, route
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid
from tenantry.sandbox.sites.hetzner.model.resources import Action


def view(action: Action) -> Json:
    return {
        "id": action.id,
        "command": action.command,
        "status": action.status,
        "progress": 100 if action.finished else 0,
        "started": action.started,
        "finished": action.finished,
        "resources": [{"id": each, "type": kind} for each, kind in action.resources.items()],
        "error": {"code": action.error[0], "message": action.error[1]} if action.error else None,
    }


def answer(action: Action) -> Json:
    return {"action": view(action)}


def polled(call: Call, action: Action) -> Json:
    call.cloud.actions.poll(action)
    return view(action)


@route("GET", "/actions/{id}")
def get_action(call: Call) -> Json:
    if call.id not in call.project.actions:
        raise ApiError("not_found", f"action with ID {call.id} not found")
    return {"action": polled(call, call.project.actions[call.id])}


@route("GET", "/actions", "id", "page", "sort")
def get_actions(call: Call) -> Json:
    if "id" not in call.query:
        details = {"announcement": "https://docs.hetzner.cloud/changelog#2025-01-30"}
        raise ApiError("deprecated_api_endpoint", "actions can be listed only by their ids", details)
    if not all(each.isdecimal() for each in call.query["id"]):
        raise invalid("id", "must be a number")
    wanted = set(map(int, call.query["id"]))
    found = [polled(call, each) for each in call.project.actions.values() if each.id in wanted]
    return {"actions": listing.in_order(found, call.query)}
