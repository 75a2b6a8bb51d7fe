"""The record of what was allocated to a tenant, kept in its pool's comment.

The program cannot read its own state, and a dead host hides its VMs' configs, so this is written
before any VM. A node that leaves stays here as retired until its slot is needed and its VM is proven
gone. That way, the run after a scale-down has nothing to change.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.plan import access

FORMAT = 1
# Decoding is cached: each sweep and each run reads every ledger of the site, and few change.
_CACHE_SIZE = 4096


class LedgerError(TenantryError):
    code = "ledger-unreadable"


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    slot: int
    host: str
    generation: int = 0
    retired: bool = False
    # CPUs, MiB of memory and GiB of disk. Other tenants' runs count these before the VM exists.
    size: tuple[int, int, int] | None = None


class Ledger(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tenantry: Literal[1]
    tenant: str
    ca: str
    contract: str
    token_generation: int
    # The files' `rotation` when the tokens were made.
    rotation: str = ""
    # The settings that cannot change once it is bootstrapped, and what its nodes run. The keys are stored.
    fixed: dict[str, str]
    software: dict[str, str]
    volumes: dict[str, str] | None
    nodes: dict[str, Entry]
    # Set when the pool is created, and cleared just before the bootstrap. It is kept on the site and never in
    # the state, so a ledger that is restored from the state counts as that of a cluster with data.
    never_bootstrapped: bool = Field(default=False, alias="unborn")

    @property
    def vmids(self) -> dict[str, int]:
        return {node: int(self.fixed["vmids"]) + entry.slot for node, entry in self.nodes.items()}

    @property
    def addresses(self) -> tuple[IPv4Address, IPv4Address]:
        return _parse_range(self.fixed["addresses"])

    def encode(self, *, never_bootstrapped: bool = False) -> str:
        """Returns the pool's comment. `never_bootstrapped` is stored only if the caller asks for it."""
        ledger = self.model_copy(update={"never_bootstrapped": never_bootstrapped})
        fields = ledger.model_dump(exclude_defaults=True, by_alias=True)
        return json.dumps(fields, sort_keys=True, separators=(",", ":"))


@lru_cache(_CACHE_SIZE)
def _parse_range(addresses: str) -> tuple[IPv4Address, IPv4Address]:
    first, last = map(IPv4Address, addresses.partition("/")[0].split("-"))
    return first, last


def decode_all(comments: Mapping[str, str]) -> dict[str, Ledger]:
    """Decodes the comments of pools into ledgers, by tenant.

    A ledger that cannot be read is left out, so that it stops only its own tenant.
    """
    ledgers = {}
    for pool, comment in comments.items():
        with suppress(LedgerError, KeyError, ValueError):
            ledger = decode(comment, pool.removeprefix(f"{access.PARENT_POOL}/"))
            if pool == access.pool_id(ledger.tenant) and ledger.addresses and ledger.fixed["vmids"].isdigit():
                ledgers[ledger.tenant] = ledger
    return ledgers


@lru_cache(_CACHE_SIZE)
def decode(comment: str, tenant: str) -> Ledger:
    """Decodes a pool's comment, or raises a `LedgerError` if it is not this tenant's ledger."""
    pool = access.pool_id(tenant)
    try:
        data: Any = json.loads(comment)
        if isinstance(data, dict) and isinstance(data.get("tenantry"), int) and data["tenantry"] > FORMAT:
            raise LedgerError(f"The ledger of pool {pool} was written by a newer Tenantry. Upgrade this one.")
        ledger = Ledger.model_validate(data)
    except (ValueError, ValidationError):
        ledger = None
    if ledger is None or ledger.tenant != tenant:
        raise LedgerError(
            f"Pool {pool} exists, but its comment is not {tenant}'s ledger, so the run stops here. "
            "If the comment was edited, put it back from the stack's state (docs/troubleshooting.md). "
            "If the pool is someone else's, rename the tenant."
        )
    return ledger
