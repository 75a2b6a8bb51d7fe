"""Registers the routes that work alike for every kind of resource."""

from collections.abc import Callable

from tenantry.sandbox.sites.hetzner.api import actions, listing
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, Name, route
from tenantry.sandbox.sites.hetzner.model.project import R
from tenantry.sandbox.sites.hetzner.model.resources import Resource


class Update(Body):
    name: Name | None = None
    labels: Labels | None = None


class Protection(Body):
    delete: bool | None = None


def basics(resource: Resource) -> Json:
    return {
        "id": resource.id,
        "name": resource.name,
        "labels": dict(resource.labels),
        "created": resource.created,
    }


def update(call: Call, resource: Resource, name: str | None, labels: dict[str, str] | None) -> None:
    """Renames the resource, and replaces ALL of its labels."""
    if name is not None and name != resource.name:
        call.project.require_free_name(type(resource), name)
        resource.name = name
    if labels is not None:
        resource.labels = labels


def serve_reads(kind: type[R], view: Callable[[Call, R], Json], *filters: str) -> None:
    plural = f"{kind.kind}s"

    @route("GET", f"/{plural}", "name", "label_selector", "sort", *listing.PAGING, *filters)
    def list_all(call: Call) -> Json:
        return listing.page(
            plural, (view(call, each) for each in call.project.all(kind).values()), call.query
        )

    @route("GET", f"/{plural}/{{id}}")
    def get_one(call: Call) -> Json:
        return {kind.kind: view(call, call.subject(kind))}


def serve_update(kind: type[R], view: Callable[[Call, R], Json]) -> None:
    @route("PUT", f"/{kind.kind}s/{{id}}")
    def update_one(call: Call, body: Update) -> Json:
        resource = call.unlocked(kind)
        update(call, resource, body.name, body.labels)
        return {kind.kind: view(call, resource)}


def serve_actions(kind: type[Resource]) -> None:
    @route("GET", f"/{kind.kind}s/{{id}}/actions", "sort", "status", *listing.PAGING)
    def list_actions(call: Call) -> Json:
        resource = call.subject(kind)
        own = [each for each in call.project.actions.values() if resource.id in each.resources]
        return listing.page("actions", map(actions.view, own), call.query)

    @route("GET", f"/{kind.kind}s/actions/{{id}}")
    def get_action(call: Call) -> Json:
        return actions.get_action(call)


def protect(call: Call, resource: Resource, wanted: bool | None) -> Json:
    def change() -> None:
        resource.is_protected = resource.is_protected if wanted is None else wanted

    return actions.answer(call.start("change_protection", [resource], change))


def serve_protection(kind: type[Resource]) -> None:
    @route("POST", f"/{kind.kind}s/{{id}}/actions/change_protection")
    def change_protection(call: Call, body: Protection) -> Json:
        return protect(call, call.unlocked(kind), body.delete)
