"""Judges requests and the simulator's routes by Proxmox's own API schema."""

import json
import os
import re
from functools import cache
from pathlib import Path

from tenantry.sandbox.sites.proxmox.dispatch import checks

VARIABLE = "PVE_API_SCHEMA_DIR"

_TYPES = {"boolean": r"[01]|True|False", "integer": r"-?\d+", "number": r"-?\d+(\.\d+)?"}
# For a schema file that is only an extract. As declared in pve-storage's API2/Storage/Scan.pm, and in
# pve-manager's API2/Cluster/Mapping/PCI.pm.
_MODIFIES_MAPPINGS = {"check": ["perm", "/mapping/pci", ["Mapping.Modify"]]}
_OPTIONAL_FLAG = {"type": "boolean", "optional": 1}
_FROM_THE_SOURCE = {
    "/nodes/{node}/scan/zfs": {
        "GET": {
            "permissions": {"check": ["perm", "/storage", ["Datastore.Allocate"]]},
            "parameters": {"properties": {"node": {"type": "string"}}},
            "allowtoken": 1,
        }
    },
    "/cluster/mapping/pci": {
        "GET": {
            "permissions": {"user": "all"},
            "parameters": {"properties": {"check-node": {"type": "string", "optional": 1}}},
            "allowtoken": 1,
        },
        "POST": {
            "permissions": _MODIFIES_MAPPINGS,
            "parameters": {
                "properties": {
                    "id": {"type": "string"},
                    "map": {"type": "array"},
                    "description": {"type": "string", "optional": 1},
                    "mdev": _OPTIONAL_FLAG,
                    "live-migration-capable": _OPTIONAL_FLAG,
                }
            },
            "allowtoken": 1,
        },
    },
    "/cluster/mapping/pci/{id}": {
        "DELETE": {
            "permissions": _MODIFIES_MAPPINGS,
            "parameters": {"properties": {"id": {"type": "string"}}},
            "allowtoken": 1,
        }
    },
}


@cache
def endpoints(major):
    assert os.environ.get(VARIABLE), f"Set {VARIABLE} to the folder with pve-api-8.json and pve-api-9.json"
    published = json.loads(Path(os.environ[VARIABLE], f"pve-api-{major}.json").read_text())["endpoints"]
    return _FROM_THE_SOURCE | published


@cache
def _patterns(major):
    """Returns a pattern for each path of the schema, with its methods. A volume or a network has a slash."""

    def pattern(template):
        with_slashes = re.sub(r"\{(volume|cidr)\}", r"(?P<\1>.+)", template)
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", with_slashes))

    return [(pattern(template), methods) for template, methods in endpoints(major).items()]


def misfits(request, major):
    """Lists what is wrong with a logged request. It goes by the path that was sent, not the route."""
    for pattern, methods in _patterns(major):
        if request["method"] in methods and (found := pattern.fullmatch(request["path"])):
            break
    else:
        return ["no such route"]
    if request["status"] == 401:
        return []
    method, given = methods[request["method"]], {**request.get("parameters", {}), **found.groupdict()}
    known = method["parameters"].get("properties", {})
    problems = [
        f"{name} is missing" for name, rule in known.items() if not rule.get("optional") and name not in given
    ]
    if "!" in request["principal"] and not method["allowtoken"]:
        problems.append("a token may not call this")
    for name, value in given.items():
        rule = known.get(name) or known.get(re.sub(r"\d+$", "[n]", name))
        problems += [
            f"{name}: {problem}" for problem in (_problems(str(value), rule) if rule else ["unknown"])
        ]
    return problems


def _problems(value, rule):
    kind, least, most = (
        rule.get("type"),
        float(rule.get("minimum", "-inf")),
        float(rule.get("maximum", "inf")),
    )
    if kind in _TYPES and not re.fullmatch(_TYPES[kind], value):
        yield f"{value} is not of type {kind}"
    elif kind in ("integer", "number") and not least <= float(value) <= most:
        yield f"{value} is out of range"
    if rule.get("enum") and value not in rule["enum"]:
        yield f"{value} is not among {rule['enum']}"
    if not rule.get("minLength", 0) <= len(value) <= rule.get("maxLength", len(value)):
        yield "has the wrong length"
    if "pattern" in rule and not re.fullmatch(re.sub(r"\(\?\^(\w*):", r"(?\1:", rule["pattern"]), value):
        yield f"{value} does not match {rule['pattern']}"
    if isinstance(rule.get("format"), dict):
        yield from _property_problems(value, rule["format"])


def _property_problems(text, rules):
    default = next((name for name, rule in rules.items() if rule.get("default_key")), None)
    for part in filter(None, text.split(",")):
        name, value = part.split("=", 1) if "=" in part else (default, part)
        yield from _problems(value, rules[name]) if name in rules else [f"has no property {name}"]


def declared_check(permissions):
    """The schema's check, in the simulator's terms."""
    if "check" not in permissions:
        return {"all": checks.AnyLogin(), "world": checks.NoLogin()}[permissions["user"]]
    return _translated(permissions["check"])


def _translated(check):
    match check:
        case ["and", first, second]:
            return checks.Both(_translated(first), _translated(second))
        case ["or", first, second]:
            return checks.Either(_translated(first), _translated(second))
        case ["perm", path, privileges, *options] if options in ([], ["any", 1]):
            return checks.Has(path, " ".join(privileges), any=bool(options))
        case ["perm-modify", path]:
            return checks.MayGrant(path)
        case ["userid-param", "self"]:
            return checks.IsSelf()
        case ["userid-param", "Realm.AllocateUser"]:
            return checks.MayAllocateInRealm()
        case ["userid-group", privileges]:
            return checks.OverUsersGroup(" ".join(privileges))
        case ["userid-group", privileges, "groups_param", mode]:
            return checks.OverUsersGroup(" ".join(privileges), mode)
    raise AssertionError(f"The simulator has no form for the check {check}")
