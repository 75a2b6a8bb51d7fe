"""The few commands that an admin runs as root on a host: pveum, zfs create and rbd namespace create."""

import json
import shlex
from typing import Any

from sandbox.proxmox import routing
from sandbox.proxmox.access import ROOT
from sandbox.proxmox.datacenter import Datacenter
from sandbox.proxmox.errors import ApiError

# The request behind each pveum command, and the parameters that it takes by position.
_PVEUM = {
    "acl modify": ("PUT /access/acl", "path"),
    "group add": ("POST /access/groups", "groupid"),
    "pool add": ("POST /pools", "poolid"),
    "pool modify": ("PUT /pools", "poolid"),
    "role add": ("POST /access/roles", "roleid"),
    "role modify": ("PUT /access/roles/{roleid}", "roleid"),
    "user add": ("POST /access/users", "userid"),
    "user modify": ("PUT /access/users/{userid}", "userid"),
    "user token add": ("POST /access/users/{userid}/token/{tokenid}", "userid tokenid"),
}


def run(site: Datacenter, script: str) -> str:
    """Stops at the first failure. What a command returns is printed as a line of JSON."""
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
        case ["zfs", "create", *_, dataset]:
            site.stores.prepared.add(f"zfspool:{dataset}")
        case ["rbd", "namespace", "create", backing] | ["pveceph", "pool", "create", backing]:
            site.stores.prepared.add(f"rbd:{backing}")
        case ["pveum", *arguments]:
            return _pveum(site, arguments)
        case _:
            raise ValueError("this command is not simulated")
    return None


def _pveum(site: Datacenter, words: list[str]) -> Any:
    for command, (request, positional) in _PVEUM.items():
        verbs, names = command.split(), positional.split()
        if words[: len(verbs)] == verbs:
            values, options = words[len(verbs) :][: len(names)], words[len(verbs) + len(names) :]
            given = dict(zip(names, values, strict=True))
            method, path = request.format(**given).split()
            given |= dict(zip((name.lstrip("-") for name in options[::2]), options[1::2], strict=True))
            return routing.find(method, path)[0].serve(site, ROOT, given)
    raise ValueError(f"only these pveum commands are simulated: {', '.join(_PVEUM)}")
