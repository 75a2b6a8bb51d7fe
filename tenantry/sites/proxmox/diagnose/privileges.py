"""Compares the privileges that a login has with those it needs, and gives the command that adds the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.access import ROLES, Right, grant_command, pveum
from tenantry.sites.proxmox.plan.backing import stores_of
from tenantry.sites.proxmox.plan.layout import Layout, Segment
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS

# Without one of these, Proxmox silently leaves things out of its answers.
_FOR_READING = (
    *("Pool.Audit", "VM.Audit", "Sys.Audit", "Datastore.Audit"),
    *("Datastore.Allocate", "SDN.Audit", "SDN.Use", "User.Modify"),
)


# The privileges on each path.
Reach = Mapping[str, frozenset[str]]


@dataclass(frozen=True)
class Account:
    enabled: bool
    groups: frozenset[str]
    # The privileges of the user, and of each of its tokens.
    reach: Mapping[str, Reach]


class Need(NamedTuple):
    """A right, and a path where it is used. An ACL further down can take away what one above gave."""

    right: Right
    path: str


class AclEntry(NamedTuple):
    path: str
    # user, group or token
    kind: str
    holder: str
    role: str
    propagates: bool

    @property
    def removal(self) -> str:
        return pveum("acl", "delete", self.path, "--roles", self.role, f"--{self.kind}s", self.holder)


@dataclass(frozen=True)
class Rights:
    principal: str
    # The privileges held on the path of each need, and on the path of its right.
    held: Reach
    roles: Mapping[str, frozenset[str]]
    # The ACL entries that the login may see.
    acl: tuple[AclEntry, ...] = ()

    def lacking(self, need: Need) -> list[str]:
        return [name for name in ROLES[need.right.role] if name not in self.held[need.path]]

    @property
    def user(self) -> str:
        return self.principal.partition("!")[0]

    @property
    def is_read_only(self) -> bool:
        names = {name for held in self.held.values() for name in held}
        return bool(names) and all(name.endswith(".Audit") for name in names)

    def sees_everything(self, needs: Iterable[Need]) -> bool:
        return not any(name in _FOR_READING for need in needs for name in self.lacking(need))


def site_needs(site: ProxmoxSettings, hosts: Iterable[str]) -> list[Need]:
    whole = (access.POOLS, access.STORAGE, access.REALM, access.USERS, access.BRIDGES, *access.AUDITS)
    storages = {site.images, site.boot_disks, *site.boot_disks_by_host.values()}
    return [
        *(Need(right, right.path) for right in whole),
        *(Need(access.STORAGE, f"/storage/{name}") for name in sorted(storages)),
        *(Need(access.HOSTS, f"/nodes/{host}") for host in hosts if site.allows_host(host)),
    ]


def tenant_needs(tenant: Tenant[ProxmoxSettings], layout: Layout) -> list[Need]:
    storages = (access.storage_id(tenant.name, name) for name in (DEFAULT_CLASS, *stores_of(tenant)))
    return [
        Need(access.POOLS, f"/pool/{access.pool_id(tenant.name)}"),
        *(Need(access.STORAGE, f"/storage/{storage}") for storage in storages),
        network_need(layout.segment),
        *_pool_needs(tenant, layout),
    ]


def _pool_needs(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Need]:
    """Yields the needs of the hardware that the tenant's pools use. A grant alone needs nothing."""
    site = tenant.site
    if granted := site.grant(tenant.name).boot_disks:
        yield Need(access.STORAGE, f"/storage/{granted}")
    for pool in tenant.virtual_pools.values():
        for disk in pool.disks:
            yield Need(access.STORAGE, f"/storage/{disk.storage or site.data_disks[0]}")
        yield from (network_need(layout.networks[name].segment) for name in pool.networks)
        yield from (Need(right, right.path) for right in map(access.device_right, pool.pci))


def read_only_needs(needs: Iterable[Need]) -> list[Need]:
    """Returns the same paths with the role of the read-only token."""
    roles = {access.DEVICE_ROLE: access.DEVICE_PREVIEW_ROLE}
    return [
        Need(replace(right, role=roles.get(right.role, access.PREVIEW_ROLE)), path)
        for right, path in needs
        if right != access.REALM and right.role != access.CPU_ROLE
    ]


def network_need(segment: Segment) -> Need:
    bridge = access.network_path(segment.zone, segment.bridge)
    return Need(access.network_right(bridge), access.network_path(segment.zone, segment.bridge, segment.vlan))


def missing_privileges(rights: Rights, needs: Iterable[Need]) -> Iterator[Finding]:
    """Reports the privileges that the login lacks, with one finding for each remedy."""
    paths: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for need in needs:
        if lacking := rights.lacking(need):
            granted = _right_to_grant(rights, need, lacking)
            commands = (*_role_commands(rights, need.right.role, lacking), *_acl_commands(rights, granted))
            paths[", ".join(lacking), _loss_warning(rights, granted), commands].append(need.path)
    for (names, loss, commands), where in paths.items():
        problem = f"{rights.principal} lacks {names} on {', '.join(where)}"
        report = failed
        # The plan refuses a run that would use it.
        if all(path.startswith("/mapping/cpu/") for path in where):
            report, problem = warning, f"{problem}, so it can make no VM and give none this CPU type"
        yield report("privilege-missing", f"{problem}. {loss}As root on a host, run:", *commands)


def altered_roles(
    roles: Mapping[str, frozenset[str]], identities: Iterable[access.Identity]
) -> Iterator[Finding]:
    """Reports a controller's role that has too few or too many privileges.

    Tenants' tokens hold these roles, so both matter.
    """
    for role in sorted({right.role for identity in identities for right in identity.rights}):
        wanted, live = frozenset(ROLES[role]), roles.get(role)
        if live is None:
            yield failed(
                "role-wrong", f"there is no role {role}. As root on a host, run:", _role_command("add", role)
            )
        elif live != wanted:
            differences = (("lacks", wanted - live), ("also has", live - wanted))
            problem = " and ".join(
                f"{verb} {', '.join(sorted(names))}" for verb, names in differences if names
            )
            yield failed(
                "role-wrong", f"role {role} {problem}. As root on a host, run:", _role_command("modify", role)
            )


def _role_command(verb: str, role: str) -> str:
    return pveum("role", verb, role, "--privs", ",".join(ROLES[role]))


def _role_commands(rights: Rights, role: str, lacking: list[str]) -> Iterator[str]:
    live = rights.roles.get(role)
    if live is None:
        yield _role_command("add", role)
    elif absent := [name for name in lacking if name not in live]:
        yield pveum("role", "modify", role, "--privs", ",".join(absent), "--append", "1")


def _right_to_grant(rights: Rights, need: Need, lacking: list[str]) -> Right | None:
    """Returns the ACL that the login needs, or None if mending the role may be enough."""
    live = rights.roles.get(need.right.role)
    if live is not None and live.isdisjoint(lacking):
        return None
    is_overridden = rights.held[need.right.path].issuperset(lacking)
    return Right(need.path, need.right.role) if is_overridden else need.right


def _loss_warning(rights: Rights, granted: Right | None) -> str:
    """Names what the login holds on the path, but by no role that the commands keep or grant again.

    Proxmox hides most ACLs from a login that lacks Sys.Audit on /access.
    """
    if granted is None:
        return ""
    levels = _levels(granted.path)
    known = (
        each.role
        for each in rights.acl
        if (each.path, each.kind, each.holder) == (granted.path, "user", rights.user)
        # Tenantry's own roles are checked where they are used.
        or (each.path in levels and each.role in ROLES)
    )
    roles = (granted.role, *known, *_inherited_roles(rights, rights.user, granted.path))
    kept = {name for role in roles for name in rights.roles.get(role, ())}
    if lost := sorted(rights.held[granted.path] - kept - {*ROLES[granted.role]}):
        return (
            f"An ACL in its name replaces the roles that it inherits, so it may lose {', '.join(lost)} on "
            f"{granted.path}; grant it the roles that give those by name too. "
        )
    return ""


def _acl_commands(rights: Rights, granted: Right | None) -> Iterator[str]:
    if granted is None:
        return
    user = rights.user
    for entry in rights.acl:
        if (entry.path, entry.role) == (granted.path, "NoAccess") and entry.holder in (
            user,
            rights.principal,
        ):
            yield entry.removal
    if inherited := _inherited_roles(rights, user, granted.path):
        yield grant_command(replace(granted, role=",".join(inherited)), "--users", user)
    # By name, which works whatever its groups are, and whether or not its token is privilege-separated.
    token = ("--tokens", rights.principal) if rights.principal != user else ()
    yield grant_command(granted, "--users", user, *token)


def _inherited_roles(rights: Rights, user: str, path: str) -> list[str]:
    """Returns the site's own roles that the user would lose to an ACL in its name on this path.

    Its groups may be hidden, so a group's role counts if the login holds all of that role there.
    """
    for level in _levels(path):
        entries = [each for each in rights.acl if each.path == level and each.propagates]
        own = {each.role for each in entries if (each.kind, each.holder) == ("user", user)}
        if own and level == path:
            return []
        roles = own or {
            each.role
            for each in entries
            if each.kind == "group" and rights.roles.get(each.role, frozenset()) <= rights.held[path]
        }
        if roles := roles - {"NoAccess"}:
            return sorted(roles - ROLES.keys())
    return []


def _levels(path: str) -> list[str]:
    """Returns the path and those above it, the nearest first."""
    return [path, *map(str, PurePosixPath(path).parents)]
