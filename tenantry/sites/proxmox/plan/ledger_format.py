"""Packs a ledger's fields into format 2, and unpacks them.

Proxmox keeps every pool's comment in user.cfg, which holds 1 MiB for the whole cluster and stores a colon
in three bytes. So the fields go by position, and the nodes in runs. Users' sites hold this layout:

    {"tenantry":2,"ledger":[CHECKSUM,TENANT,CA,SERIAL,NEVER BOOTSTRAPPED,CONTRACT,TOKEN GENERATION,ROTATION,
                            FIXED,SOFTWARE,VOLUMES,HOSTS,RUNS,REPLACED]}

A run is [POOL,NUMBER,SLOT,GENERATION,RETIRED,SIZE,[HOST,...]]. It stands for one node for each HOST, an index
into HOSTS, with numbers and slots that count up from the first.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

FORMAT = 2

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
_SEPARATOR = "|"

Fields = dict[str, Any]


def pack(fields: Fields) -> str:
    """Returns the comment for a ledger's fields."""
    prefix = f"{fields['tenant']}-"
    hosts = sorted({entry["host"] for entry in fields["nodes"].values()})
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
        _runs({name.removeprefix(prefix): entry for name, entry in fields["nodes"].items()}, hosts),
        [name.removeprefix(prefix) for name in fields["replaced"]],
    ]
    return _compact({"tenantry": FORMAT, "ledger": [_checksum(body), *body]})


def unpack(data: Any) -> Fields:
    """Returns the fields in a comment's JSON, unchecked. It raises ValueError if they are out of shape."""
    try:
        checksum, *body = data["ledger"]
        if checksum != _checksum(body):
            raise ValueError("its checksum does not match")
        tenant, ca, serial, never_bootstrapped, contract, token_generation, rotation, *rest = body
        fixed, software, volumes, hosts, runs, replaced = rest
        return {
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
            "nodes": {f"{tenant}-{name}": entry for name, entry in _nodes(runs, hosts.split(_SEPARATOR))},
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


def _runs(nodes: Mapping[str, Fields], hosts: list[str]) -> list[list[Any]]:
    def pool_and_number(name: str) -> tuple[str, int]:
        pool, _, number = name.rpartition("-")
        return pool, int(number)

    runs: list[list[Any]] = []
    continuation = None
    for name in sorted(nodes, key=pool_and_number):
        entry, (pool, number) = nodes[name], pool_and_number(name)
        shared = [entry["generation"], int(entry["retired"]), entry["size"]]
        if [pool, number, entry["slot"], *shared] != continuation:
            runs.append([pool, number, entry["slot"], *shared, []])
        runs[-1][-1].append(hosts.index(entry["host"]))
        continuation = [pool, number + 1, entry["slot"] + 1, *shared]
    return runs


def _nodes(runs: list[list[Any]], hosts: list[str]) -> Iterator[tuple[str, Fields]]:
    for pool, number, slot, generation, retired, size, indexes in runs:
        shared = {"generation": generation, "retired": retired, "size": size}
        for offset, index in enumerate(indexes):
            yield f"{pool}-{number + offset}", {"slot": slot + offset, "host": hosts[index], **shared}
