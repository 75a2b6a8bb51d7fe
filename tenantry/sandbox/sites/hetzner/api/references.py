"""How a firewall or a load balancer names its servers: one by its id, or many by a label selector."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from tenantry.sandbox.sites.hetzner.api.routing import Body, Json
from tenantry.sandbox.sites.hetzner.model import labels
from tenantry.sandbox.sites.hetzner.model.errors import invalid


class ById(Body):
    id: int


class BySelector(Body):
    selector: Annotated[str, AfterValidator(labels.checked_selector)]


class Reference(Body):
    type: Literal["server", "label_selector"]
    server: ById | None = None
    label_selector: BySelector | None = None

    @property
    def key(self) -> int | str:
        if self.type == "server" and self.server and not self.label_selector:
            return self.server.id
        if self.type == "label_selector" and self.label_selector and not self.server:
            return self.label_selector.selector
        raise invalid(self.type, f"type {self.type} takes the field of that name, and no other")


def view(key: int | str) -> Json:
    if isinstance(key, int):
        return {"type": "server", "server": {"id": key}}
    return {"type": "label_selector", "label_selector": {"selector": key}}
