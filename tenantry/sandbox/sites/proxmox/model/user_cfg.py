"""Renders /etc/pve/user.cfg, which holds every user, token, group, pool, role and ACL, and at most 1 MiB."""

from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import quote

from tenantry.sandbox.sites.proxmox.model.access import AccessControl
from tenantry.sandbox.sites.proxmox.model.errors import ApiError

LIMIT = 2**20
_UNESCAPED = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) not in ":%")


def size(access: AccessControl) -> int:
    blank_lines = 4
    return sum(len(line) + 1 for line in (*_objects(access), *_acls(access))) + blank_lines


def require_room(access: AccessControl, operation: str, addition: str) -> None:
    """Raises if the file cannot take this much more text. Nothing is written then."""
    if size(access) + len(addition) > LIMIT:
        raise ApiError(f"{operation}: unable to write '/etc/pve/user.cfg.tmp.1' - File too large")


def escaped(text: str) -> str:
    return quote(text, safe=_UNESCAPED)


def _objects(access: AccessControl) -> Iterator[str]:
    for name, user in access.users.items():
        yield f"user:{name}:{int(user.enable)}:{user.expire}::::{escaped(user.comment)}::"
        for token_name, token in user.tokens.items():
            yield f"token:{name}!{token_name}:{token.expire}:{int(token.privsep)}:{escaped(token.comment)}:"
    for group in access.groups:
        members = ",".join(name for name, user in access.users.items() if group in user.groups)
        yield f"group:{group}:{members}::"
    for name, pool in access.pools.items():
        vms, storages = (
            ",".join(each.removeprefix(prefix) for each in pool.members if each.startswith(prefix))
            for prefix in ("/vms/", "/storage/")
        )
        yield f"pool:{name}:{escaped(pool.comment)}:{vms}:{storages}:"
    for role in access.roles.keys() - access.built_in:
        yield f"role:{role}:{','.join(access.roles[role])}:"


def _acls(access: AccessControl) -> Iterator[str]:
    """Yields one line for all the holders that have the same roles on a path."""
    roles, holders = defaultdict(list), defaultdict(list)
    for entry, propagate in access.acl.items():
        holder = f"@{entry.ugid}" if entry.type == "group" else entry.ugid
        roles[int(propagate), entry.path, holder].append(entry.roleid)
    for (flag, path, holder), held in roles.items():
        holders[flag, path, ",".join(sorted(held))].append(holder)
    for (flag, path, listed), names in holders.items():
        yield f"acl:{flag}:{path}:{','.join(names)}:{listed}:"
