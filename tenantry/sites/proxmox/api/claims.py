"""Gives an id to exactly one tenant, also when two fleets ask for it at the same moment.

Each writes its ledger first and only then reads the others'. Proxmox orders all writes to its pools, so of
two rivals at least one sees the other. One that sees a rival with an earlier name gives way at once. One that
sees only later names waits for them to give way, and gives way itself if they do not, since they must have
looked before it wrote. This is the one-bit mutual exclusion of Burns and Lamport. Unlike a lock on the id, it
also covers fleets whose ranges overlap under different ids.
"""

import math

from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.waiting import wait_until
from tenantry.fleet.findings import Finding
from tenantry.sites.proxmox.api.client import Proxmox
from tenantry.sites.proxmox.api.survey import ledgers_in
from tenantry.sites.proxmox.plan import ownership
from tenantry.sites.proxmox.plan.ledger import Ledger

# A rival needs two requests to give way.
_WAIT_SECONDS = 20


def rivals_of(
    api: Proxmox, written: Ledger, *, has_own_segment: bool, clock: Clock = SYSTEM_CLOCK
) -> list[Finding]:
    """Returns why a ledger that has just been written must be taken back, or nothing if its claim holds."""
    clashes: dict[str, Finding] = {}

    def may_give_way() -> list[str]:
        others = ledgers_in(api.get("/pools"))
        clashes.clear()
        clashes.update(ownership.clashes_with(written, others, has_own_segment=has_own_segment))
        is_open = all(name > written.tenant and others[name].never_bootstrapped for name in clashes)
        return [f"tenant {name} asks for the same id" for name in clashes if is_open]

    deadline = clock.time() + _WAIT_SECONDS
    wait_until(lambda: may_give_way() if clock.time() < deadline else [], math.inf, "", clock=clock)
    return list(clashes.values())
