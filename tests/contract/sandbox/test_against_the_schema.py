"""The simulator's routes, beside Proxmox's own description of them."""

import pytest

from tenantry.sandbox.sites.proxmox import api
from tenantry.sandbox.sites.proxmox.dispatch import routing
from tests.support import pve_schema

pytestmark = [pytest.mark.schema, pytest.mark.parametrize("major", [8, 9])]

api.load()
each_route = pytest.mark.parametrize(
    "route", routing.ROUTES, ids=lambda route: f"{route.method} {route.path}"
)


@each_route
def test_the_permission_check_is_the_schemas(route, major):
    assert route.check == pve_schema.declared_check(
        pve_schema.endpoints(major)[route.path][route.method]["permissions"]
    )


@each_route
def test_no_parameter_is_invented_and_none_that_is_required_is_optional(route, major):
    known = pve_schema.endpoints(major)[route.path][route.method]["parameters"].get("properties", {})
    assert route.parameters.keys() <= known.keys()
    required = {name for name, parameter in route.parameters.items() if parameter.required}
    in_path = {name for name in known if f"{{{name}}}" in route.path}
    assert required == in_path | {name for name, rule in known.items() if not rule.get("optional")}


@pytest.mark.parametrize(
    ("parameters", "problem"),
    [
        ({}, "vmid is missing"),
        ({"vmid": 5}, "out of range"),
        ({"vmid": 100, "cores": "two"}, "not of type integer"),
        ({"vmid": 100, "colour": "red"}, "colour: unknown"),
        ({"vmid": 100, "scsi0": "a:1,discard=yes"}, "not among"),
        ({"vmid": 100, "scsi0": "a:1,speed=1"}, "has no property speed"),
    ],
)
def test_the_judge_of_requests_finds_faults(parameters, problem, major):
    request = {"method": "POST", "path": "/nodes/pve1/qemu", "principal": "u@pve", "status": 200}
    (found,) = pve_schema.misfits({**request, "parameters": parameters}, major)
    assert problem in found
