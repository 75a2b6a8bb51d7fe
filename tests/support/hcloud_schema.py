"""Judges requests and answers by Hetzner Cloud's OpenAPI document, with openapi-core.

The document is from February 2026. `_bring_up_to_date` lists how the simulated routes have changed since.
"""

import json
import os
from functools import cache
from pathlib import Path

from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V30ResponseValidator
from openapi_core.testing import MockRequest, MockResponse

from tests.support.pve_schema import VARIABLE

# Only a name to match requests by. Nothing is dialled.
_HOST = "http://simulator.invalid"


def is_available():
    return bool(os.environ.get(VARIABLE))


def original():
    assert is_available(), f"Set {VARIABLE} to the folder that holds hcloud-openapi.json."
    return json.loads((Path(os.environ[VARIABLE]) / "hcloud-openapi.json").read_text())


def _objects(node):
    """Yields every dict in a JSON value, the inner ones first."""
    if isinstance(node, dict | list):
        for child in list(node.values() if isinstance(node, dict) else node):
            yield from _objects(child)
    if isinstance(node, dict):
        yield node


def _bring_up_to_date(document):
    """Makes the changes that Hetzner's own clients, hcloud-go 2.47 and hcloud 2.27, show."""
    schemas = document["components"]["schemas"]
    # 2026-10-01: /datacenters answers 410.
    del document["paths"]["/datacenters"], document["paths"]["/datacenters/{id}"]
    for schema in _objects(schemas):
        fields = schema.get("properties", {})
        # 2026-07-01: servers and primary IPs have no `datacenter`, in a request or in an answer.
        if fields.pop("datacenter", None):
            schema["required"] = [each for each in schema["required"] if each != "datacenter"]
        # 2026-08-01: a primary IP that has no assignee says so.
        if {"assignee_type", "blocked"} <= fields.keys():
            fields["assignee_type"]["enum"].append("unassigned")
    # 2026-04-27: a primary IP can be made without `assignee_type`.
    schemas["create_primary_ip_request"]["required"].remove("assignee_type")
    # 2026-04-01: a server type says for each location whether it is in stock.
    flag = {"type": "boolean"}
    schemas["server_type_location"]["properties"] |= {"available": flag, "recommended": flag}
    # Since hcloud-go 2.46 and hcloud 2.24: these say when they are deprecated, as a server type does.
    for name in ("load_balancer_type", "image"):
        schemas[name]["properties"]["deprecation"] = {**schemas["deprecation_info"], "nullable": True}
    # hcloud 2.27 reads an action from the answer to deleting a load balancer, which used to have no body.
    deletions = [document["paths"][f"/{each}/{{id}}"]["delete"] for each in ("load_balancers", "servers")]
    deletions[0]["responses"] = deletions[1]["responses"]


def _mend(document):
    """Makes the document say what it means, and makes it refuse a field that it does not name."""
    schemas = document["components"]["schemas"]
    for schema in _objects(schemas):
        # It calls these strings, but both official clients send an id as a number.
        if schema.get("type") == "string" and "ID or name" in schema.get("description", ""):
            del schema["type"]
            schema["anyOf"] = [{"type": "string"}, {"type": "integer"}]
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
    for schema in _objects(schemas):
        # In OpenAPI 3.0.3, `nullable` does not reach through `allOf`, nor into an `enum`.
        if schema.get("nullable") is True and "allOf" in schema:
            (only,) = schema.pop("allOf")
            schema |= schemas[only["$ref"].rpartition("/")[2]] | {"nullable": True}
        if schema.get("nullable") is True and "enum" in schema:
            schema["enum"] = [*schema["enum"], None]
    # hcloud-go sends these whenever it waits for an action.
    listing = document["paths"]["/servers/{id}/actions"]["get"]["parameters"]
    document["paths"]["/actions"]["get"]["parameters"] += [
        each for each in listing if each["name"] in ("page", "sort")
    ]
    for operation in _objects(document["paths"]):
        # A range of statuses is written in capitals.
        if "responses" in operation:
            operation["responses"] = {code.upper(): each for code, each in operation["responses"].items()}


@cache
def document(*, is_up_to_date=True):
    loaded = original()
    if is_up_to_date:
        _bring_up_to_date(loaded)
    _mend(loaded)
    return loaded


@cache
def _validators(route, is_up_to_date):
    """Returns validators that know one path only, since searching all of them is what takes the time."""
    whole = document(is_up_to_date=is_up_to_date)
    item = {name: each for name, each in whole["paths"][route].items() if name != "servers"}
    item = {
        name: each | {"servers": [{"url": _HOST}]} if isinstance(each, dict) else each
        for name, each in item.items()
    }
    spec = SchemaPath.from_dict(whole | {"paths": {route: item}, "servers": [{"url": _HOST}]})
    return V30RequestValidator(spec), V30ResponseValidator(spec)


def _request(logged):
    body = json.dumps(logged["body"]).encode() if "body" in logged else None
    headers = {"Authorization": "Bearer token"}
    return MockRequest(
        _HOST, logged["method"], logged["path"], args=logged["query"], headers=headers, data=body
    )


def _described(error):
    causes = getattr(error.__cause__, "schema_errors", None)
    if not causes:
        return [f"{error} {error.__cause__ or ''}".strip()]
    return [f"{each.json_path}: {each.message}" for each in causes]


def misfits(logged, *, is_up_to_date=True):
    """Returns what the document has against one line of the simulator's request log."""
    if logged["status"] == 401:
        return []
    operation = (
        document(is_up_to_date=is_up_to_date)["paths"]
        .get(logged.get("route"), {})
        .get(logged["method"].lower())
    )
    if operation is None:
        return [f"{logged['method']} {logged['path']} is not served"]
    known = {each["name"] for each in operation.get("parameters", ())}
    found = [f"unknown parameter {name}" for name in logged["query"] if name not in known]
    if logged.get("body") and "requestBody" not in operation:
        found.append("it takes no body")
    errors = _validators(logged["route"], is_up_to_date)[0].iter_errors(_request(logged))
    return found + [line for error in errors for line in _described(error)]


def misfits_of_answer(logged, answer, *, is_up_to_date=True):
    """Returns what the document has against the bytes that the simulator answered a logged request with."""
    response = MockResponse(answer, status_code=logged["status"])
    errors = _validators(logged["route"], is_up_to_date)[1].iter_errors(_request(logged), response)
    return [line for error in errors for line in _described(error)]


def _shape(value):
    """Returns a value with its numbers made alike, so that requests that differ only in ids are one."""
    return json.dumps(json.loads(json.dumps(value), parse_int=lambda _: 0), sort_keys=True)


_fitting = set()


def misfits_in(log):
    """Returns each request of a sandbox's log that does not fit, with the reasons."""
    found = []
    for logged in log:
        query = {
            name: [each.isdecimal() or each for each in values] for name, values in logged["query"].items()
        }
        shape = _shape([logged["method"], logged.get("route"), query, logged.get("body")])
        if shape in _fitting:
            continue
        if reasons := misfits(logged):
            found.append((logged, reasons))
        elif logged["status"] != 401:
            _fitting.add(shape)
    return found
