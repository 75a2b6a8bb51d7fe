"""Checks a request's parameters against a route's list of them.

The list is words such as `poolid!:pool delete:bool net[n] type:vm|node`. A `!` means required, `[n]`
stands for a number, and after the colon comes a kind of value, or the values allowed.
"""

import re
from dataclasses import dataclass
from typing import Any

from tenantry.sandbox.sites.proxmox.model.errors import bad_parameter

_ID = r"[-_.A-Za-z0-9]+"
_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?"
_PATTERNS = {
    "text": r"(?s).*",
    "bool": r"(?i)0|1|true|false|on|off|yes|no",
    "int": r"\d+",
    "number": r"\d+(\.\d+)?",
    "vmid": r"[1-9]\d{2,8}",
    "id": _ID,
    "pool": rf"{_ID}(/{_ID}){{0,2}}",
    "user": r"(?=.{3,64}$)[^\s:/]+@[A-Za-z][-_.A-Za-z0-9]+",
    "token": r"[A-Za-z][-_.A-Za-z0-9]+",
    "storage": r"[A-Za-z][-_.A-Za-z0-9]*[A-Za-z0-9]",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "password": r".{8,64}",
    "kibibytes": r"\d+[MG]?",
    "growth": r"\+?\d+(\.\d+)?[KMGT]?",
}
# The kinds of the parameters that come in a route's path.
_IN_PATH = {"vmid": "vmid", "userid": "user", "tokenid": "token", "storage": "storage", "poolid": "pool"}
_IN_PATH |= {"pos": "int", "name": "token"}


@dataclass(frozen=True)
class Parameter:
    kind: str
    required: bool

    def value(self, name: str, given: Any) -> Any:
        if self.kind == "array":
            return list(map(str, given)) if isinstance(given, list) else [str(given)]
        text = str(int(given) if isinstance(given, bool) else given)
        if not re.fullmatch(_PATTERNS.get(self.kind, self.kind), text):
            raise bad_parameter(name, f"invalid format - value '{text}' is not of kind {self.kind}")
        if self.kind == "bool":
            return int(text.lower() in ("1", "true", "on", "yes"))
        return int(text) if self.kind in ("int", "vmid") else text


def declared(path: str, words: str) -> dict[str, Parameter]:
    found = {name: Parameter(_IN_PATH.get(name, "text"), True) for name in re.findall(r"\{(\w+)\}", path)}
    for word in words.split():
        name, _, kind = word.partition(":")
        found[name.removesuffix("!")] = Parameter(kind or "text", name.endswith("!"))
    return found


def general_name(name: str) -> str:
    return re.sub(r"^(ide|sata|scsi|virtio|net|ipconfig|serial|unused|hostpci)\d+$", r"\1[n]", name)


def verified(known: dict[str, Parameter], given: dict[str, Any]) -> dict[str, Any]:
    for name, parameter in known.items():
        if parameter.required and name not in given:
            raise bad_parameter(name, "property is missing and it is not optional")
    for name in given:
        if general_name(name) not in known:
            problem = "property is not defined in schema and the schema does not allow additional properties"
            raise bad_parameter(name, problem)
    return {name: known[general_name(name)].value(name, value) for name, value in given.items()}
