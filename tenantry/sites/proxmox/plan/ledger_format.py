"""Packs a ledger's fields into format 2, 3 or 4, and unpacks them.

Proxmox keeps every pool's comment in user.cfg, which holds 1 MiB for the whole cluster and stores a colon
in three bytes. So the fields go by position, and the nodes in runs. Users' sites hold this layout:

    {"tenantry":2,"ledger":[CHECKSUM,TENANT,CA,SERIAL,NEVER BOOTSTRAPPED,CONTRACT,TOKEN GENERATION,ROTATION,
                            FIXED,SOFTWARE,VOLUMES,HOSTS,RUNS,REPLACED]}

A run is [POOL,NUMBER,SLOT,GENERATION,RETIRED,SIZE,[HOST,...]]. It stands for one node for each HOST, an index
into HOSTS, with numbers and slots that count up from the first.

Format 3 is written only for a tenant that needs it. Its list ends with one more item: an object with those of
`_EXTRAS` that are not empty, and with `hardware`, a list of the nodes' different hardware. A run whose nodes
have any ends with its index in that list.

Format 4 is laid out as 3 is, and says that the control plane is hosted. An older Tenantry must not read such
a ledger, since it would give the tenant control-plane VMs.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

PLAIN_FORMAT = 2
EXTENDED_FORMAT = 3
HOSTED_FORMAT = 4
FORMATS = (PLAIN_FORMAT, EXTENDED_FORMAT, HOSTED_FORMAT)

# What stands for a value that is left empty. These belong to the format, whatever the files' defaults become.
FIXED = {
    "site": "",
    "id": "",
    "vmids": "",
    "addresses": "",
    "gateway": "",
    "bridge": "vmbr0",
    "vlan": "none",
    "podSubnet": "10.244.0.0/16",
    "serviceSubnet": "10.96.0.0/12",
    "cni": "flannel",
}
SOFTWARE = {"talos": "", "kubernetes": "", "extensions": "none"}
_VOLUMES = {"type": "", "path": "", "pool": "", "namespace": "", "shared": ""}
_EXTRAS = ("current_ca", "volume_classes", "chosen", "networks")
_SEPARATOR = "|"

Fields = dict[str, Any]


def pack(fields: Fields) -> str:
    """Returns the comment for a ledger's fields."""
    prefix = f"{fields['tenant']}-"
    hosts = sorted({entry["host"] for entry in fields["nodes"].values()})
    kinds = {_compact(entry["hardware"]): entry["hardware"] for entry in fields["nodes"].values()}
    hardware = [kinds[text] for text in sorted(kinds) if kinds[text]]
    extras = {**{name: fields[name] for name in _EXTRAS}, "hardware": hardware}
    nodes = {name.removeprefix(prefix): entry for name, entry in fields["nodes"].items()}
    body = [
        fields["tenant"],
        fields["ca"],
        fields["serial"],
        int(fields["never_bootstrapped"]),
        fields["contract"],
        fields["token_generation"],
        fields["rotation"],
        _join(fields["fixed"], FIXED),
        _join(fields["software"], SOFTWARE),
        _join(fields["volumes"] or {}, _VOLUMES),
        _SEPARATOR.join(hosts),
        _runs(nodes, hosts, hardware),
        [name.removeprefix(prefix) for name in fields["replaced"]],
    ]
    used = {name: value for name, value in extras.items() if value}
    version = HOSTED_FORMAT if fields["is_hosted"] else EXTENDED_FORMAT if used else PLAIN_FORMAT
    if version != PLAIN_FORMAT:
        # Sorted, so that equal ledgers have one text.
        body.append(json.loads(json.dumps(used, sort_keys=True)))
    return _compact({"tenantry": version, "ledger": [_checksum(body), *body]})


def unpack(data: Any, version: int) -> Fields:
    """Returns the fields in a comment's JSON, unchecked. It raises ValueError if they are out of shape."""
    try:
        checksum, *body = data["ledger"]
        if checksum != _checksum(body):
            raise ValueError("its checksum does not match")
        extras = {} if version == PLAIN_FORMAT else {**body.pop()}
        hardware = extras.pop("hardware", [])
        if extras.keys() - _EXTRAS:
            raise ValueError("its fields are out of place")
        tenant, ca, serial, never_bootstrapped, contract, token_generation, rotation, *rest = body
        fixed, software, volumes, hosts, runs, replaced = rest
        nodes = _nodes(runs, hosts.split(_SEPARATOR), hardware)
        return {
            **extras,
            "is_hosted": version == HOSTED_FORMAT,
            "tenant": tenant,
            "ca": ca,
            "serial": serial,
            "never_bootstrapped": never_bootstrapped,
            "contract": contract,
            "token_generation": token_generation,
            "rotation": rotation,
            "fixed": _split(fixed, FIXED),
            "software": _split(software, SOFTWARE),
            "volumes": _split(volumes, _VOLUMES) or None,
            "nodes": {f"{tenant}-{name}": entry for name, entry in nodes},
            "replaced": [f"{tenant}-{name}" for name in replaced],
        }
    except (LookupError, TypeError, AttributeError):
        raise ValueError("its fields are out of place") from None


def is_storage_definition(volumes: Mapping[str, str]) -> bool:
    backing = {"dir": "path", "zfspool": "pool", "rbd": "pool"}.get(volumes.get("type", ""))
    return backing in volumes and volumes.keys() <= _VOLUMES.keys()


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _checksum(body: list[Any]) -> int:
    return zlib.crc32(_compact(body).encode())


def _join(values: Mapping[str, str], defaults: Mapping[str, str]) -> str:
    words = ("" if values.get(name, usual) == usual else values[name] for name, usual in defaults.items())
    return _SEPARATOR.join(words).rstrip(_SEPARATOR)


def _split(text: str, defaults: Mapping[str, str]) -> dict[str, str]:
    given = dict(zip(defaults, text.split(_SEPARATOR), strict=False))
    return {name: value for name, usual in defaults.items() if (value := given.get(name) or usual)}


def _runs(nodes: Mapping[str, Fields], hosts: list[str], hardware: list[Fields]) -> list[list[Any]]:
    def pool_and_number(name: str) -> tuple[str, int]:
        pool, _, number = name.rpartition("-")
        return pool, int(number)

    runs: list[list[Any]] = []
    indexes: list[int] = []
    continuation = None
    for name in sorted(nodes, key=pool_and_number):
        entry, (pool, number) = nodes[name], pool_and_number(name)
        shared = [entry["generation"], int(entry["retired"]), entry["size"]]
        kind = [hardware.index(entry["hardware"])] if entry["hardware"] else []
        if [pool, number, entry["slot"], *shared, *kind] != continuation:
            indexes = []
            runs.append([pool, number, entry["slot"], *shared, indexes, *kind])
        indexes.append(hosts.index(entry["host"]))
        continuation = [pool, number + 1, entry["slot"] + 1, *shared, *kind]
    return runs


def _nodes(runs: list[list[Any]], hosts: list[str], hardware: list[Fields]) -> Iterator[tuple[str, Fields]]:
    for pool, number, slot, generation, retired, size, indexes, *kind in runs:
        shared = {"generation": generation, "retired": retired, "size": size}
        shared["hardware"] = hardware[kind[0]] if kind else {}
        for offset, index in enumerate(indexes):
            yield f"{pool}-{number + offset}", {"slot": slot + offset, "host": hosts[index], **shared}
