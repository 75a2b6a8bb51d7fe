"""Models users, roles, pools and ACLs, and works out the privileges that follow from them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.model.privileges import built_in_roles

ROOT = "root@pam"
REALMS = {"pam": "pam", "pve": "pve", "corp": "ldap"}

# A name that is held, and whether it propagates.
Held = dict[str, bool]


@dataclass
class Token:
    secret: str
    privsep: bool
    expire: int = 0
    comment: str = ""


@dataclass
class User:
    groups: set[str] = field(default_factory=set)
    password: str | None = None
    enable: bool = True
    expire: int = 0
    comment: str = ""
    tokens: dict[str, Token] = field(default_factory=dict)

    @property
    def is_active(self) -> bool:
        return self.enable and not has_expired(self.expire)


@dataclass
class Pool:
    comment: str = ""
    # As ACL paths: /vms/100 or /storage/local.
    members: set[str] = field(default_factory=set)


class Entry(NamedTuple):
    path: str
    type: str
    ugid: str
    roleid: str


def has_expired(moment: int) -> bool:
    return 0 < moment < time.time()


class _Index:
    """Indexes the ACL and the pools for quick look-ups. It is valid until either changes."""

    def __init__(self, acl: dict[Entry, bool], pools: dict[str, Pool]) -> None:
        self.entries: dict[str, dict[Entry, bool]] = defaultdict(dict)
        self.pools: dict[str, list[str]] = defaultdict(list)
        # By principal and path.
        self.inherited: dict[tuple[str, str], Held] = {}
        # By the roles that give them.
        self.privileges: dict[tuple[tuple[str, bool], ...], Held] = {}
        for entry, propagate in acl.items():
            self.entries[entry.path][entry] = propagate
        for name, pool in pools.items():
            for member in pool.members:
                self.pools[member].append(name)


class AccessControl:
    def __init__(self, major: int) -> None:
        self.roles = built_in_roles(major)
        self.built_in = frozenset(self.roles)
        self.users = {ROOT: User()}
        self.groups: set[str] = set()
        self.pools: dict[str, Pool] = {}
        self.acl: dict[Entry, bool] = {}
        self._kept: _Index | None = None
        self._is_changing = False

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Must enclose anything that may write. Between such blocks, all checks share one index."""
        self._kept, self._is_changing = None, True
        try:
            yield
        finally:
            self._kept, self._is_changing = None, False

    def _index(self) -> _Index:
        if self._kept is None or self._is_changing:
            self._kept = _Index(self.acl, self.pools)
        return self._kept

    def user(self, name: str) -> User:
        if name not in self.users:
            raise ApiError(f"no such user ('{name}')")
        return self.users[name]

    def pool_of(self, member: str) -> str | None:
        return next(iter(self._index().pools.get(member, ())), None)

    def drop_entries(self, unwanted: Callable[[Entry], bool]) -> None:
        self.acl = {entry: propagate for entry, propagate in self.acl.items() if not unwanted(entry)}

    def forget(self, member: str) -> None:
        self.drop_entries(lambda entry: entry.path == member)
        for pool in self.pools.values():
            pool.members.discard(member)

    def privileges(self, principal: str, path: str) -> Held:
        user, _, token = principal.partition("!")
        users = (
            dict.fromkeys(self.roles["Administrator"], True) if user == ROOT else self._granted(user, path)
        )
        if not token or not self.users[user].tokens[token].privsep:
            return users
        tokens = self._granted(principal, path)
        return {name: propagate and users[name] for name, propagate in tokens.items() if name in users}

    def _granted(self, principal: str, path: str) -> Held:
        index = self._index()
        roles = self._roles(index, principal, path)
        for name in index.pools.get(path, ()):
            roles = dict.fromkeys(self._roles(index, principal, f"/pool/{name}"), False) | roles
        if (key := tuple(roles.items())) not in index.privileges:
            held = index.privileges[key] = {}
            for role, propagate in () if "NoAccess" in roles else key:
                held |= {name: propagate or held.get(name, False) for name in self.roles[role]}
        return index.privileges[key]

    def _roles(self, index: _Index, principal: str, path: str, *, from_above: bool = False) -> Held:
        """Returns the roles in force on a path.

        Nothing accumulates: the deepest level that yields any role replaces all above it.
        """
        if here := index.entries.get(path):
            groups = self.users[principal].groups if principal in self.users else set()
            here = {e: down for e, down in here.items() if down or not from_above}
            own = {e.roleid: down for e, down in here.items() if e.type != "group" and e.ugid == principal}
            shared = {e.roleid: down for e, down in here.items() if e.type == "group" and e.ugid in groups}
            if own or shared:
                return own or shared
        if path == "/":
            return {}
        parent = path.rpartition("/")[0] or "/"
        if (principal, parent) not in index.inherited:
            index.inherited[principal, parent] = self._roles(index, principal, parent, from_above=True)
        return index.inherited[principal, parent]
