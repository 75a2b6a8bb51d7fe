"""Holds the table of routes, and checks a request in the order in which Proxmox does."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import Check
from tenantry.sandbox.sites.proxmox.dispatch.parameters import Parameter, declared, verified
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError

Handler = Callable[[Call], Any]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    check: Check
    parameters: dict[str, Parameter]
    handler: Handler

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        # A network, and a volume on a file storage, have a slash in their names.
        path = re.sub(r"\{(volume|cidr)\}", r"(?P<\1>.+)", self.path)
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path))

    def serve(self, site: Datacenter, principal: str, given: dict[str, Any], host: str | None = None) -> Any:
        with nullcontext() if self.method == "GET" else site.access.changing():
            return self._checked(site, principal, given, host or site.first_online_host)

    def _checked(self, site: Datacenter, principal: str, given: dict[str, Any], host: str) -> Any:
        self.check(Call(site, principal, given, host))
        if self.path.startswith("/nodes/"):
            if given["node"] not in site.hosts:
                raise ApiError(f"hostname lookup '{given['node']}' failed - Name or service not known")
            if not site.is_online(given["node"]):
                raise ApiError("No route to host", 595)
        call = Call(site, principal, verified(self.parameters, given), host)
        if self.method != "GET" and self.path != "/access/ticket" and not site.has_quorum:
            raise ApiError("cluster not ready - no quorum?")
        return self.handler(call)


ROUTES: list[Route] = []


def route(request: str, check: Check, parameters: str = "") -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        method, path = request.split()
        ROUTES.append(Route(method, path, check, declared(path, parameters), handler))
        return handler

    return register


def find(method: str, path: str) -> tuple[Route, dict[str, Any]]:
    for candidate in ROUTES:
        if candidate.method == method and (found := candidate.pattern.fullmatch(path)):
            return candidate, found.groupdict()
    raise ApiError(f"Method '{method} {path}' not implemented", 501)
