"""Reports who can reach what in Proxmox, and which of those rights exceed a tenant's scope."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tenantry.fleet.findings import AccessEntry, Finding, failed
from tenantry.sites.proxmox.diagnose.privileges import Account, AclEntry, Reach
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.snapshot import Snapshot

_CONTROLLER_LOGIN = re.compile(rf"tenantry-.+-({'|'.join(access.CONTROLLERS)})@pve(!.+)?")
_MAX_SHOWN = 4


def audit_access(
    tenant: str,
    snapshot: Snapshot,
    accounts: Mapping[str, Account],
    acl: Sequence[AclEntry],
    provisioner: str,
) -> Iterator[Finding]:
    """Reports the tenant's rights beyond its scope, and other users' rights inside it."""
    generation = snapshot.ledger.token_generation if snapshot.ledger else 0
    storages = snapshot.ledger.storages if snapshot.ledger else ()
    for identity in (access.identity(tenant, controller, storages) for controller in access.CONTROLLERS):
        if account := accounts.get(identity.user):
            yield from _stray_credentials(identity, account, identity.token(generation))
            yield from _beyond_scope(identity, account, _scope(identity, _vm_paths(snapshot)), acl)
    yield from _check_other_holders(tenant, snapshot, acl, provisioner)


def pooled_storages(tenant: str, pools: Mapping[str, Iterable[str]]) -> Iterator[Finding]:
    """Reports the pools that hold a storage of the tenant's. A right on a pool extends to its members."""
    for storage in sorted(each for each in pools if each and access.is_storage_of(tenant, each)):
        for pool in pools[storage]:
            removal = access.pveum("pool", "modify", pool, "--storage", storage, "--delete", "1")
            problem = f"storage {storage} was put in pool {pool}"
            yield failed("backing-shared", f"{problem}. To take it out:", removal)


def reach(
    tenant: str, snapshot: Snapshot, accounts: Mapping[str, Account], acl: Sequence[AclEntry]
) -> Iterator[AccessEntry]:
    """Lists who can reach the tenant's objects.

    The tenant's tokens come first, with the privileges that Proxmox computes. Everyone else follows, by the
    ACLs on and above those objects.
    """
    for token, held in (
        each for account in accounts.values() for each in account.reach.items() if "!" in each[0]
    ):
        for privileges, paths in _by_privileges(held).items():
            yield AccessEntry(token, paths, privileges)
    own = _own_paths(tenant, snapshot)
    for entry in acl:
        if (entry.path in own or _is_above(entry, own)) and entry.holder.partition("!")[0] not in accounts:
            holder = f"group {entry.holder}" if entry.kind == "group" else entry.holder
            yield AccessEntry(holder, (entry.path,), (f"role {entry.role}",))


def _is_above(entry: AclEntry, paths: Iterable[str]) -> bool:
    return entry.propagates and any(path.startswith(f"{entry.path.rstrip('/')}/") for path in paths)


def _vm_paths(snapshot: Snapshot) -> list[str]:
    return [f"/vms/{vmid}" for vmid in snapshot.ledger.vmids.values()] if snapshot.ledger else []


def _own_paths(tenant: str, snapshot: Snapshot) -> list[str]:
    storages = dict.fromkeys(
        [access.storage_id(tenant), *(snapshot.ledger.storages if snapshot.ledger else ())]
    )
    return [
        f"/pool/{access.pool_id(tenant)}",
        *(f"/storage/{each}" for each in storages),
        *_vm_paths(snapshot),
    ]


def _scope(identity: access.Identity, vms: Iterable[str]) -> Reach:
    scope = {right.path: frozenset(access.ROLES[right.role]) for right in identity.rights}
    on_the_pool = next(held for path, held in scope.items() if path.startswith("/pool/"))
    return scope | dict.fromkeys(vms, on_the_pool)


def _stray_credentials(identity: access.Identity, account: Account, token: str) -> Iterator[Finding]:
    user = identity.user
    for name in sorted(account.reach.keys() - {user, token}):
        removal = access.pveum("user", "token", "remove", *name.split("!", 1))
        yield failed("stray-token", f"token {name} was not made by Tenantry. To remove it:", removal)
    if account.groups != {access.CONTROLLER_GROUP}:
        command = access.pveum("user", "modify", user, "--groups", access.CONTROLLER_GROUP)
        yield failed("beyond-scope", f"the groups of {user} were changed by hand. To put them back:", command)


def _beyond_scope(
    identity: access.Identity, account: Account, scope: Reach, acl: Sequence[AclEntry]
) -> Iterator[Finding]:
    """Reports a controller's excess rights.

    Its user counts too, because only privilege separation, which one click turns off, keeps the user's
    rights from the token.
    """
    # Any other group's entries are there for its own members.
    holders = {*account.reach, access.CONTROLLER_GROUP}
    made = {(right.path, right.role) for right in identity.rights}
    by_hand = [
        entry
        for entry in acl
        if entry.holder in holders and entry.role != "NoAccess" and (entry.path, entry.role) not in made
    ]
    excess: dict[str, frozenset[str]] = defaultdict(frozenset)
    for held in account.reach.values():
        for path, names in held.items():
            excess[path] |= names - scope.get(path, frozenset())
    yield from map(_added_by_hand, by_hand)
    for privileges, paths in _by_privileges(excess).items():
        problem = f"{identity.user} holds {_abbreviate(privileges)} on {_abbreviate(paths)}"
        yield failed("beyond-scope", f"{problem}, which is beyond its scope")


def _abbreviate(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MAX_SHOWN])
    return f"{shown} and {len(names) - _MAX_SHOWN} more" if len(names) > _MAX_SHOWN else shown


def _check_other_holders(
    tenant: str, snapshot: Snapshot, acl: Sequence[AclEntry], provisioner: str
) -> Iterator[Finding]:
    """Reports others who hold a right on the tenant's objects.

    A right inherited from a parent path is the admin's choice, unless another tenant holds it.
    """
    own_users = [access.identity(tenant, controller).user for controller in access.CONTROLLERS]
    expected = {*own_users, provisioner.partition("!")[0], access.PROVISIONER_GROUP}
    paths = _own_paths(tenant, snapshot)
    for entry in acl:
        is_a_tenant = _CONTROLLER_LOGIN.fullmatch(entry.holder) or entry.holder == access.CONTROLLER_GROUP
        grants_access = entry.role != "NoAccess" and (
            entry.path in paths or (is_a_tenant and _is_above(entry, paths))
        )
        if grants_access and entry.holder.partition("!")[0] not in expected:
            yield _added_by_hand(entry)


def _added_by_hand(entry: AclEntry) -> Finding:
    problem = f"{entry.kind} {entry.holder} was given role {entry.role} on {entry.path}"
    return failed("acl-by-hand", f"{problem}, but not by Tenantry. To remove that:", entry.removal)


def _by_privileges(held: Reach) -> dict[tuple[str, ...], tuple[str, ...]]:
    paths: dict[tuple[str, ...], tuple[str, ...]] = defaultdict(tuple)
    for path, names in sorted(held.items()):
        if names:
            paths[tuple(sorted(names))] += (path,)
    return paths
