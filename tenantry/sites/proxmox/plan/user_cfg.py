"""Counts what the tenants take of /etc/pve/user.cfg, and stops their growth well before it is full.

That one file holds every pool, user, token and ACL of a Proxmox cluster, and at most 1 MiB. When it is full,
nobody can add a user. No API gives its size, and the provisioner sees few of the other entries, so the
tenants get three quarters of it, and the rest is left for those entries and for changes that add no node.
"""

from collections.abc import Collection, Iterable, Mapping
from urllib.parse import quote

from tenantry.fleet.findings import Finding, failed, ok, warning
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.ledger import Ledger

_KIB = 1024
_CAP = 1024 * _KIB
_LIMIT = 768 * _KIB
_WARN_ABOVE = 640 * _KIB
# The characters of a comment that take one byte. Any other takes three.
_PLAIN = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) not in ":%")
_CA_FINGERPRINT = "0" * 32


def size_of(
    tenant: str, comment: str, vmids: Iterable[int], identities: Iterable[access.Identity], generation: int
) -> int:
    """Returns the bytes of one tenant's lines, as Proxmox writes them."""
    lines = [f"pool:{access.pool_id(tenant)}:{quote(comment, _PLAIN)}:{','.join(map(str, vmids))}::"]
    for identity in identities:
        user, token = identity.user, identity.token(generation)
        # The first is its entry in the controllers' group.
        lines += [user, f"user:{user}:1:0::::{access.mark(tenant)}::", f"token:{token}:0:1::"]
        lines += [f"acl:0:{right.path}:{user},{token}:{right.role}:" for right in identity.rights]
    return sum(len(line) + 1 for line in lines)


def planned_size(ledger: Ledger, identities: Iterable[access.Identity]) -> int:
    comment = ledger.with_fields(ca=ledger.ca or _CA_FINGERPRINT).encode()
    vmids = (vmid for node, vmid in ledger.vmids.items() if not ledger.nodes[node].retired)
    return size_of(ledger.tenant, comment, vmids, identities, ledger.token_generation)


def grows(before: Ledger | None, after: Ledger) -> bool:
    """Says whether the tenant is new, or gains nodes, hardware or storages. A replacement is no growth."""

    def counts(ledger: Ledger) -> tuple[int, int, int]:
        nodes = [entry.hardware for entry in ledger.nodes.values() if not entry.retired]
        parts = sum(len(each.disks) + len(each.networks) + len(each.pci) for each in nodes)
        return len(nodes), parts, len(ledger.storages)

    return before is None or any(new > old for old, new in zip(counts(before), counts(after), strict=True))


def check_growth(sizes: Mapping[str, int]) -> Collection[Finding]:
    """Refuses a plan with which the tenants, of these sizes, would pass the limit."""
    if (total := sum(sizes.values())) <= _LIMIT:
        return []
    remedy = "destroy a tenant, or put new ones on another Proxmox cluster"
    return [failed("user-cfg-full", f"with this growth, {_describe(total)}; {remedy}")]


def report(sizes: Mapping[str, int]) -> Finding:
    total = sum(sizes.values())
    if total > _WARN_ABOVE:
        others = "other users and pools take more, so see `wc -c /etc/pve/user.cfg` on a host"
        return warning("user-cfg", f"{_describe(total)}; {others}")
    return ok("user-cfg", _describe(total))


def _describe(total: int) -> str:
    return (
        f"the tenants take {-(-total // _KIB)} KiB of the {_CAP // _KIB} KiB that Proxmox's user.cfg holds, "
        f"and may grow to {_LIMIT // _KIB} KiB"
    )
