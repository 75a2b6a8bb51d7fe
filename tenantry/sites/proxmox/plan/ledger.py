"""The record of what was allocated to a tenant, kept in its pool's comment.

The program cannot read its own state, and a dead host hides its VMs' configs, so this is written
before any VM. A node that leaves stays here as retired until its slot is needed and its VM is proven
gone. That way, the run after a scale-down has nothing to change.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from tenantry.fleet.compact_model import CompactModel
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.plan import access, ledger_format
from tenantry.sites.proxmox.plan.layout import VMIDS_PER_TENANT

# Decoding is cached: each sweep and each run reads every ledger of the site, and few change.
# Sweeps go round all of them, so a cache that holds fewer than the fleet has would never be hit.
_CACHE_SIZE = 2**14
_NUMBER = re.compile(r"0|[1-9][0-9]{0,9}")
_HOW_TO_REPAIR = "put it back from the stack's state, as docs/troubleshooting.md shows"

Count = Annotated[int, Field(ge=0, lt=2**53)]
# Format 2 joins these with a bar.
Word = Annotated[str, Field(pattern=r"^[^|]+$")]


class LedgerError(TenantryError):
    code = "ledger-unreadable"


class RecordedDisk(NamedTuple):
    name: Word
    gibibytes: Count
    storage: Word


class NodeHardware(CompactModel):
    """What a node's VM is given beyond its size and its first NIC."""

    model_config = ConfigDict(extra="forbid")

    disks: tuple[RecordedDisk, ...] = ()
    networks: tuple[Word, ...] = ()
    pci: tuple[Word, ...] = ()
    # As Proxmox names it. The plugin cannot unset it, so a VM that has been q35 goes back to `pc`.
    machine: Literal["", "q35", "pc"] = ""
    bios: Literal["seabios", "ovmf"] = "seabios"


class Entry(CompactModel):
    model_config = ConfigDict(extra="forbid")

    slot: Annotated[int, Field(ge=0, lt=VMIDS_PER_TENANT - 1)]
    host: Word
    generation: Count = 0
    retired: bool = False
    # CPUs, MiB of memory and GiB of disk. Other tenants' runs count these before the VM exists.
    size: tuple[Count, Count, Count] | None = None
    hardware: NodeHardware = NodeHardware()


class Ledger(CompactModel):
    model_config = ConfigDict(extra="forbid")

    tenant: str
    # The fingerprint of the cluster's first CA, and that of today's if it has been rotated since.
    ca: str
    current_ca: str = ""
    # It rises with every run that changes the tenant, so a state with a lower one is outdated.
    serial: Count = 0
    contract: str
    token_generation: Count
    # The files' `rotation` when the tokens were made.
    rotation: str = ""
    # The settings that cannot change once it is bootstrapped, and what its nodes run. The keys are stored.
    fixed: dict[str, Word]
    software: dict[str, Word]
    volumes: dict[str, Word] | None
    volume_classes: dict[str, dict[str, Word]] = Field(default_factory=dict)
    # The addresses that the operator chose, and the tenant's part of each further network.
    chosen: dict[str, Word] = Field(default_factory=dict)
    networks: dict[str, Word] = Field(default_factory=dict)
    # Whether the control plane is pods in the management cluster.
    is_hosted: bool = False
    nodes: dict[str, Entry]
    # The nodes that were replaced to empty their host. They count as if the tenant's file had retired them.
    replaced: tuple[str, ...] = ()
    # Set when the pool is created, and cleared just before the bootstrap. It is kept on the site and never in
    # the state, so a ledger that is restored from the state counts as that of a cluster with data.
    never_bootstrapped: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for field, known in (("fixed", ledger_format.FIXED), ("software", ledger_format.SOFTWARE)):
            if odd := sorted(getattr(self, field).keys() ^ known.keys()):
                raise ValueError(f"`{field}` {'lacks' if odd[0] in known else 'has a stray'} {odd[0]!r}")
        if not all(_NUMBER.fullmatch(self.fixed[name]) for name in ("id", "vmids")):
            raise ValueError("its id or its first VMID is not a number")
        _parse_range(self.fixed["addresses"])
        if self.volumes is not None and not ledger_format.is_storage_definition(self.volumes):
            raise ValueError("`volumes` does not define a storage")
        if not all(map(ledger_format.is_storage_definition, self.volume_classes.values())):
            raise ValueError("a volume class does not define a storage")
        for node in (*self.nodes, *self.replaced):
            pool, _, number = node.removeprefix(f"{self.tenant}-").rpartition("-")
            if not (node.startswith(f"{self.tenant}-") and pool and _NUMBER.fullmatch(number)):
                raise ValueError(f"{node!r} is not the name of one of its nodes")
        if len({entry.slot for entry in self.nodes.values()}) < len(self.nodes):
            raise ValueError("two nodes have one slot")
        return self

    @property
    def vmids(self) -> dict[str, int]:
        return {node: int(self.fixed["vmids"]) + entry.slot for node, entry in self.nodes.items()}

    @property
    def addresses(self) -> tuple[IPv4Address, IPv4Address]:
        return _parse_range(self.fixed["addresses"])

    @property
    def storages(self) -> dict[str, dict[str, str]]:
        """The definition of each of the tenant's own storages, by its id."""
        classes = {access.storage_id(self.tenant, name): each for name, each in self.volume_classes.items()}
        return {access.storage_id(self.tenant): self.volumes, **classes} if self.volumes else classes

    def with_fields(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    def encode(self, *, never_bootstrapped: bool = False) -> str:
        """Returns the pool's comment. `never_bootstrapped` is stored only if the caller asks for it."""
        nodes = {
            name: {**vars(entry), "hardware": entry.hardware.model_dump(exclude_defaults=True)}
            for name, entry in self.nodes.items()
        }
        return ledger_format.pack({**vars(self), "nodes": nodes, "never_bootstrapped": never_bootstrapped})


@lru_cache(_CACHE_SIZE)
def _parse_range(addresses: str) -> tuple[IPv4Address, IPv4Address]:
    first, _, last = addresses.partition("/")[0].partition("-")
    return IPv4Address(first), IPv4Address(last)


def decode_all(comments: Mapping[str, str]) -> dict[str, Ledger]:
    """Decodes the comments of pools into ledgers, by tenant.

    A ledger that cannot be read is left out, so that it stops only its own tenant.
    """
    ledgers = {}
    for pool, comment in comments.items():
        parent, _, tenant = pool.partition("/")
        if parent == access.PARENT_POOL and tenant:
            with suppress(LedgerError):
                ledgers[tenant] = decode(comment, tenant)
    return ledgers


@lru_cache(_CACHE_SIZE)
def decode(comment: str, tenant: str) -> Ledger:
    """Decodes a pool's comment in any format, or raises a `LedgerError` if it is not this tenant's ledger."""
    pool = access.pool_id(tenant)
    try:
        ledger = Ledger.model_validate(_fields_in(comment, pool)) if "{" in comment else None
    except (ValueError, RecursionError) as error:
        raise LedgerError(
            f"The ledger of {tenant}, which is the comment of pool {pool}, is damaged: {_reason(error)}. "
            f"Nothing was changed. To repair it, {_HOW_TO_REPAIR}."
        ) from None
    if ledger is None or ledger.tenant != tenant:
        raise LedgerError(
            f"Pool {pool} exists, but its comment is not {tenant}'s ledger, so the run stops here. "
            f"If the ledger was damaged by an edit, {_HOW_TO_REPAIR}. "
            "If the pool is someone else's, rename the tenant."
        )
    return ledger


@lru_cache(_CACHE_SIZE)
def as_written_today(comment: str, tenant: str) -> str:
    """Returns a readable ledger in the form that a run would give it."""
    encoded = decode(comment, tenant).encode()
    return comment if encoded == comment else encoded


def _fields_in(comment: str, pool: str) -> dict[str, Any]:
    data = json.loads(comment)
    version = data.pop("tenantry", None) if isinstance(data, dict) else None
    if version == 1:
        return {"never_bootstrapped": data.pop("unborn", False), **data}
    if version in ledger_format.FORMATS:
        return ledger_format.unpack(data, version)
    if isinstance(version, int) and version > max(ledger_format.FORMATS):
        raise LedgerError(f"The ledger of pool {pool} was written by a newer Tenantry. Upgrade this one.")
    raise ValueError("it does not say what format it has")


def _reason(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError | RecursionError):
        return "it is cut off, or is not JSON"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return f"{place}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")[:200]
    return str(error)[:200]
