"""Simulates pvesh, and the commands that Tenantry tells an admin to run as root on a host."""

import json
import shlex
from collections import defaultdict
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch import routing
from tenantry.sandbox.sites.proxmox.model.access import ROOT
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.model.storage import parse_size

# The request behind each pveum command, and the parameters that it takes by position.
_PVEUM = {
    "acl delete": ("PUT /access/acl", "path"),
    "acl modify": ("PUT /access/acl", "path"),
    "group add": ("POST /access/groups", "groupid"),
    "pool add": ("POST /pools", "poolid"),
    "pool modify": ("PUT /pools", "poolid"),
    "role add": ("POST /access/roles", "roleid"),
    "role modify": ("PUT /access/roles/{roleid}", "roleid"),
    "user add": ("POST /access/users", "userid"),
    "user modify": ("PUT /access/users/{userid}", "userid"),
    "user permissions": ("GET /access/permissions", "userid"),
    "user token add": ("POST /access/users/{userid}/token/{tokenid}", "userid tokenid"),
    "user token remove": ("DELETE /access/users/{userid}/token/{tokenid}", "userid tokenid"),
}
_PVESH = {"get": "GET", "create": "POST", "set": "PUT", "delete": "DELETE"}


def run(site: Datacenter, script: str) -> str:
    """Runs a script up to its first failure, and returns each command's result as a line of JSON."""
    results = []
    for line in script.splitlines():
        try:
            results.append(_command(site, shlex.split(line, comments=True)))
        except (ApiError, ValueError) as error:
            raise ApiError(f"{line}: {error} {getattr(error, 'fields', None) or ''}".strip()) from None
    return "".join(f"{json.dumps(result)}\n" for result in results if result is not None)


def _command(site: Datacenter, words: list[str]) -> Any:
    match words:
        case []:
            pass
        case _ if "||" in words:
            return _unless_found(site, words[: words.index("||")], words[words.index("||") + 1 :])
        case ["zfs", "create" | "set", *options, dataset]:
            _zfs(site, dataset, options, create=words[1] == "create")
        case ["rbd", "namespace", "create", backing] | ["pveceph", "pool", "create", backing]:
            site.stores.prepared.add(f"rbd:{backing}")
        case ["ceph", "osd", "pool", "set-quota", pool, "max_bytes", size]:
            if f"rbd:{pool}" not in site.stores.prepared:
                raise ValueError(f"unrecognized pool '{pool}'")
            site.stores.quotas[f"rbd:{pool}"] = int(size)
        case ["pvesh", verb, path, *options] if verb in _PVESH:
            return _request(site, f"{_PVESH[verb]} {path}", {}, options)
        case ["pvesm", "set", storage, *options]:
            _request(site, f"PUT /storage/{storage}", {}, options)
        case ["pveum", *arguments]:
            return _pveum(site, arguments)
        case _:
            raise ValueError("this command is not simulated")
    return None


def _unless_found(site: Datacenter, test: list[str], command: list[str]) -> Any:
    """Runs `QUERY --output-format json | grep -q TEXT || COMMAND`."""
    match test:
        case [*query, "--output-format", "json", "|", "grep", "-q", text]:
            return None if text in json.dumps(_command(site, query)) else _command(site, command)
    raise ValueError("this command is not simulated")


def _pveum(site: Datacenter, words: list[str]) -> Any:
    for command, (request, positional) in _PVEUM.items():
        verbs, names = command.split(), positional.split()
        if words[: len(verbs)] == verbs:
            values, options = words[len(verbs) :][: len(names)], words[len(verbs) + len(names) :]
            given = dict(zip(names, values, strict=True))
            implied = {"delete": "1"} if command == "acl delete" else {}
            return _request(site, request.format(**given), given | implied, options)
    raise ValueError(f"only these pveum commands are simulated: {', '.join(_PVEUM)}")


def _request(site: Datacenter, request: str, given: dict[str, str], options: list[str]) -> Any:
    route, in_path = routing.find(*request.split())
    values = defaultdict(list)
    for name, value in zip(options[::2], options[1::2], strict=True):
        values[name.lstrip("-")].append(value)
    # An option that is repeated is an array.
    named = {name: each if len(each) > 1 else each[0] for name, each in values.items()}
    return route.serve(site, ROOT, given | in_path | named)


def _zfs(site: Datacenter, dataset: str, options: list[str], *, create: bool) -> None:
    """Creates a dataset or sets its quota, on every host at once."""
    stores, steps = site.stores, dataset.split("/")
    for host in site.hosts if create else ():
        stores.datasets[host] |= {"/".join(steps[: depth + 1]) for depth in range(len(steps))}
    if not any(dataset in stores.datasets[host] for host in site.hosts):
        raise ValueError(f"cannot open '{dataset}': dataset does not exist")
    for quota in (each.removeprefix("quota=") for each in options if each.startswith("quota=")):
        stores.quotas[f"zfspool:{dataset}"] = parse_size(quota)
