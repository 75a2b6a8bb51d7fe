"""The record of what was allocated to a tenant, kept in its pool's comment.

The program cannot read its own state, and a dead host hides its VMs' configs, so this is written
before any VM. A node that leaves stays here as retired until its slot is needed and its VM is proven
gone. That way, the run after a scale-down has nothing to change.
"""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from fleet.errors import TenantryError
from fleet.sites.proxmox import access

FORMAT = 1


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    slot: int
    host: str
    generation: int = 0
    retired: bool = False


class Ledger(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tenantry: Literal[1]
    tenant: str
    ca: str
    contract: str
    token_generation: int
    # The settings that cannot change while the tenant has VMs, and what its nodes run. The keys are stored.
    fixed: dict[str, str]
    software: dict[str, str]
    volumes: dict[str, str] | None
    nodes: dict[str, Entry]

    @property
    def vmids(self) -> dict[str, int]:
        return {node: int(self.fixed["vmids"]) + entry.slot for node, entry in self.nodes.items()}

    def encode(self) -> str:
        return json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True, separators=(",", ":"))


def decode(comment: str, tenant: str) -> Ledger:
    pool = access.pool_id(tenant)
    try:
        data: Any = json.loads(comment)
        if isinstance(data, dict) and isinstance(data.get("tenantry"), int) and data["tenantry"] > FORMAT:
            raise TenantryError(
                f"The ledger of pool {pool} was written by a newer Tenantry. Upgrade this one."
            )
        ledger = Ledger.model_validate(data)
    except (ValueError, ValidationError):
        ledger = None
    if ledger is None or ledger.tenant != tenant:
        raise TenantryError(
            f"Pool {pool} exists, but its comment is not {tenant}'s ledger, so the run stops here. "
            "If the comment was edited, put it back from the stack's state (docs/troubleshooting.md). "
            "If the pool is someone else's, rename the tenant."
        )
    return ledger
