"""PCI resource mappings: one name for like devices on several hosts."""

import re
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter
from tenantry.sandbox.sites.proxmox.model.guests import properties

_MODIFIES = Has("/mapping/pci", "Mapping.Modify")
_PATH = r"[a-f0-9]{4,}:[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?"
_REQUIRED = {"node": r".+", "id": r"[0-9A-Fa-f]{4}:[0-9A-Fa-f]{4}", "path": rf"({_PATH};)*{_PATH}"}
_OPTIONAL = {"subsystem-id", "iommugroup", "description"}


@route("GET /cluster/mapping/pci", AnyLogin())
def list_mappings(call: Call) -> Any:
    return [
        {**mapping, "id": name, "type": "pci"}
        for name, mapping in call.site.pci_mappings.items()
        if call.may(f"/mapping/pci/{name}", "Mapping.Audit", "Mapping.Use", "Mapping.Modify")
    ]


@route(
    "POST /cluster/mapping/pci",
    _MODIFIES,
    "id!:[A-Za-z][-_A-Za-z0-9]+ map!:array description mdev:bool live-migration-capable:bool",
)
def add_mapping(call: Call) -> None:
    for entry in map(properties, call["map"]):
        is_whole = all(re.fullmatch(pattern, entry.get(key, "")) for key, pattern in _REQUIRED.items())
        if not is_whole or entry.keys() - _REQUIRED.keys() - _OPTIONAL:
            raise bad_parameter("map", "invalid format - format error")
    if call["id"] in call.site.pci_mappings:
        raise ApiError(f"create hardware mapping failed: pci ID '{call['id']}' already defined")
    call.site.pci_mappings[call["id"]] = {key: value for key, value in call.parameters.items() if key != "id"}


@route("DELETE /cluster/mapping/pci/{id}", _MODIFIES)
def delete_mapping(call: Call) -> None:
    call.site.pci_mappings.pop(call["id"], None)
