"""Serves the routes over HTTP, with tokens, the rate limit, injected faults and the request log."""

import asyncio
import copy
import json
import math
import secrets
import time
from pathlib import Path
from typing import Any

from aiohttp import web

from tenantry.sandbox.sites.hetzner import api
from tenantry.sandbox.sites.hetzner.api import routing
from tenantry.sandbox.sites.hetzner.model.cloud import Cloud
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, injected
from tenantry.sandbox.sites.hetzner.model.project import Project


class Server:
    def __init__(self, cloud: Cloud, request_log: Path) -> None:
        api.load()
        self._cloud = cloud
        self._request_log = request_log
        request_log.touch()
        self.application = web.Application()
        self.application.router.add_route("*", "/v1/{path:.*}", self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            await request.read()
        except ConnectionError:
            # Its client was killed halfway through sending it, so there is no request to log.
            return web.Response(status=400)
        record: dict[str, Any] = {
            "time": time.time(),
            "method": request.method,
            "path": "/" + request.match_info["path"],
            "query": {name: request.query.getall(name) for name in request.query},
        }
        try:
            status, answer = await self._answer(request, record)
        except ApiError as error:
            record["error"] = [error.code, str(error)]
            status = error.status
            answer = {"error": {"code": error.code, "message": str(error), "details": error.details}}
        with self._request_log.open("a") as file:
            print(json.dumps({**record, "status": status}), file=file)
        headers = {"X-Correlation-Id": secrets.token_hex(8)}
        if project := self._cloud.projects.get(record.get("project", "")):
            headers |= _rate_limit_headers(project)
        if answer is None:
            return web.Response(status=status, headers=headers)
        return web.json_response(answer, status=status, headers=headers)

    async def _answer(self, request: web.Request, record: dict[str, Any]) -> tuple[int, routing.Json | None]:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        project = self._cloud.project_of(token if scheme == "Bearer" else "")
        record["project"], record["read_only"] = project.name, token == project.read_only_token
        route, resource_id = routing.find(request.method, record["path"])
        record["route"] = route.path
        body = await _body(request)
        if body is not None:
            record["body"] = _without_user_data(body)
        project.count_request()
        if record["read_only"] and request.method != "GET":
            raise ApiError("token_readonly", "this token can only read")

        fault = self._cloud.faults.for_request(request.method, record["path"])
        if fault:
            await asyncio.sleep(fault.delay)
            if fault.effect == "fail":
                raise injected(fault.message, fault.status)
            if fault.effect == "ignore":
                project = _throwaway_copy(project)
        reply = route.serve(routing.Call(self._cloud, project, resource_id, record["query"]), body)
        if fault and fault.effect == "lose-reply":
            raise ApiError("timeout", "the request was not answered in time")
        return reply


async def _body(request: web.Request) -> object:
    content = await request.read()
    if not content:
        return None
    if request.content_type != "application/json":
        raise ApiError("json_error", "the body is not declared as JSON")
    try:
        return json.loads(content)
    except ValueError:
        raise ApiError("json_error", "the body is not valid JSON") from None


def _without_user_data(body: object) -> object:
    """Keeps a machine's config, which holds its cluster's keys, out of the log."""
    if isinstance(body, dict) and isinstance(body.get("user_data"), str):
        return body | {"user_data": f"({len(body['user_data'])} characters)"}
    return body


def _throwaway_copy(project: Project) -> Project:
    """Returns a project in which a change is lost. It shares the actions, so that they can be waited for."""
    return copy.deepcopy(project, {id(project.actions): project.actions})


def _rate_limit_headers(project: Project) -> dict[str, str]:
    return {
        "RateLimit-Limit": str(project.limits.requests_per_hour),
        "RateLimit-Remaining": str(project.requests_left),
        "RateLimit-Reset": str(math.ceil(max(project.refilled_at, time.time()))),
    }
