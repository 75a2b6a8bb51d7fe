"""Finds the handler of a request, and checks its query and its body first.

Hetzner ignores a parameter that it does not know. The simulator refuses it, so that a misspelling shows.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from tenantry.sandbox.sites.hetzner.model import labels
from tenantry.sandbox.sites.hetzner.model.actions import Step, nothing
from tenantry.sandbox.sites.hetzner.model.cloud import Cloud
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid, not_simulated
from tenantry.sandbox.sites.hetzner.model.project import Project, R
from tenantry.sandbox.sites.hetzner.model.resources import Action, Resource

Json = dict[str, Any]
Query = Mapping[str, Sequence[str]]
Handler = TypeVar("Handler", bound=Callable[..., Json | None])

Labels = Annotated[dict[str, str], AfterValidator(labels.checked)]
Name = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^\S(.*\S)?$")]
Port = Annotated[int, Field(ge=1, le=65535)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NoBody(Body):
    pass


@dataclass(frozen=True)
class Call:
    cloud: Cloud
    project: Project
    # The id in the path, or 0.
    id: int
    query: Query

    def subject(self, kind: type[R]) -> R:
        return self.project.get(kind, self.id)

    def unlocked(self, kind: type[R], resource_id: int | None = None) -> R:
        """Returns the resource with this id, or the one in the path, unless an action is running on it."""
        found = self.project.get(kind, self.id if resource_id is None else resource_id)
        self.project.require_unlocked(found)
        return found

    def deletable(self, kind: type[R]) -> R:
        found = self.unlocked(kind)
        if found.is_protected:
            raise ApiError("protected", f"{found.kind} {found.id} is protected from deletion")
        return found

    def start(
        self,
        command: str,
        resources: Sequence[Resource],
        work: Step = nothing,
        undo: Step = nothing,
        after: Action | None = None,
    ) -> Action:
        action = Action(
            id=self.cloud.new_id(), command=command, resources={each.id: each.kind for each in resources}
        )
        self.project.actions[action.id] = action
        self.cloud.actions.start(action, work, undo, after)
        return action


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[..., Json | None]
    parameters: tuple[str, ...]
    body: type[Body] | None

    def serve(self, call: Call, body: object) -> tuple[int, Json | None]:
        """Returns the status and the answer."""
        for name in call.query:
            if name not in self.parameters:
                raise invalid(name, "unknown parameter")
        parsed = _parsed(self.body or NoBody, {} if body is None else body)
        answer = self.handler(call, parsed) if self.body else self.handler(call)
        if answer is None:
            return 204, None
        return 201 if self.method == "POST" else 200, answer


ROUTES: dict[tuple[str, str], Route] = {}


def route(method: str, path: str, *parameters: str) -> Callable[[Handler], Handler]:
    """Registers a handler. If it has an argument named `body`, its annotation says what a body may hold."""

    def register(handler: Handler) -> Handler:
        ROUTES[method, path] = Route(method, path, handler, parameters, get_type_hints(handler).get("body"))
        return handler

    return register


def find(method: str, path: str) -> tuple[Route, int]:
    """Returns the route, and the id in the path or 0."""
    if path.split("/")[1] == "datacenters":
        details = {"announcement": "https://docs.hetzner.cloud/changelog#2026-06-02-datacenters-deprecated"}
        raise ApiError("deprecated_api_endpoint", "datacenters were removed", details)
    number = re.search(r"(?<=/)[0-9]{1,18}(?=/|$)", path)
    template = f"{path[: number.start()]}{{id}}{path[number.end() :]}" if number else path
    if (method, template) not in ROUTES:
        raise not_simulated(f"{method} {template}")
    return ROUTES[method, template], int(number[0]) if number else 0


def _parsed(model: type[Body], body: object) -> Body:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid(".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")) from None
