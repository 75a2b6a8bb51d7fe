"""What a change of a live tenant's further networks or chosen addresses does, and which are refused."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network import records
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings


def check(
    tenant: Tenant[ProxmoxSettings], layout: Layout, ledger: Ledger, snapshot: Snapshot
) -> Iterator[Finding]:
    """Checks the next ledger, before new nodes are given slots, against the one on the site."""
    if (before := snapshot.ledger) is None:
        return
    if (before.chosen, before.networks) != (ledger.chosen, ledger.networks):
        yield from _check_new_claims(layout, before, ledger, snapshot)
    if not before.never_bootstrapped:
        yield from _check_moves(before, ledger)
    if before.fixed == ledger.fixed:
        yield from _check_slots(tenant, layout, ledger, snapshot)


def effects(tenant: Tenant[ProxmoxSettings], layout: Layout, snapshot: Snapshot) -> Iterator[Effect]:
    before, wanted = snapshot.ledger, records.chosen_entries(layout).get("loadBalancers")
    if before and tenant.settings.load_balancer and before.chosen.get("loadBalancers") != wanted:
        first, last = layout.load_balancers
        yield Effect(f"a load balancer whose address is outside {first}-{last} gets another", True)


def _check_new_claims(layout: Layout, before: Ledger, after: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    for name, other in snapshot.ledgers.items():
        had, gets = (
            {*records.shared_with(each, other, has_own_segment=layout.has_own_segment)}
            for each in (before, after)
        )
        if name != after.tenant and gets - had:
            problem = (
                f"tenant {name} is live, and has {', '.join(sorted(gets - had))} that this one would get"
            )
            yield failed("address-taken", f"{problem}; change the site's `tenants.{after.tenant}`")
    balancers = after.chosen.get("loadBalancers")
    if balancers and balancers != before.chosen.get("loadBalancers"):
        first, last = layout.load_balancers
        for host in snapshot.hosts:
            for address in sorted(each for each in host.addresses if first <= each <= last):
                problem = f"`loadBalancers` holds {address}, but host {host.name} has it"
                yield failed("address-taken", f"{problem}; choose another range")


def _check_moves(before: Ledger, after: Ledger) -> Iterator[Finding]:
    old, new = records.attachments_of(before), records.attachments_of(after)
    for name in sorted(old.keys() & new.keys()):
        if old[name] != new[name]:
            yield failed(
                "cannot-change",
                f"network {name} cannot change from {old[name]} to {new[name]}: all its nodes would lose it "
                "at once. Put it back, or take it off every pool in one run and add it again in the next",
            )


def _check_slots(
    tenant: Tenant[ProxmoxSettings], layout: Layout, ledger: Ledger, snapshot: Snapshot
) -> Iterator[Finding]:
    """Refuses a layout that has no place for a node which keeps its slot."""
    for node, vmid in ledger.vmids.items():
        slot, pool = ledger.nodes[node].slot, tenant.virtual_nodes.get(node)
        address = layout.address(slot)
        if (use := layout.reserved_for(address)) and (pool or vmid not in snapshot.free_vmids):
            yield failed(
                "address-taken",
                f"{address} would be {use}, but {node} has it; choose other addresses in the site's "
                f"`tenants.{tenant.name}.network`",
            )
        for name in tenant.pools[pool].networks if pool else ():
            if slot >= layout.networks[name].slot_limit:
                first, last = layout.networks[name].node_addresses
                yield failed(
                    "cannot-change",
                    f"{node} has offset {slot}, but network {name} has only {first}-{last} for nodes; "
                    "replace the node by naming it in `retired`, or ask the operator for a larger range",
                )
