"""Users, roles, pools and ACLs, and the privileges that follow from them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox.proxmox.errors import ApiError
from sandbox.proxmox.privileges import built_in_roles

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


class AccessControl:
    def __init__(self, major: int) -> None:
        self.roles = built_in_roles(major)
        self.built_in = frozenset(self.roles)
        self.users = {ROOT: User()}
        self.groups: set[str] = set()
        self.pools: dict[str, Pool] = {}
        self.acl: dict[Entry, bool] = {}

    def user(self, name: str) -> User:
        if name not in self.users:
            raise ApiError(f"no such user ('{name}')")
        return self.users[name]

    def pool_of(self, member: str) -> str | None:
        return next((name for name, pool in self.pools.items() if member in pool.members), None)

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
        roles = self._roles(principal, path)
        for name, pool in self.pools.items():
            if path in pool.members:
                roles = dict.fromkeys(self._roles(principal, f"/pool/{name}"), False) | roles
        held: Held = {}
        for role, propagate in () if "NoAccess" in roles else roles.items():
            held |= {name: propagate or held.get(name, False) for name in self.roles[role]}
        return held

    def _roles(self, principal: str, path: str) -> Held:
        """Nothing accumulates: the deepest level that yields any role replaces all above it."""
        groups = self.users[principal].groups if principal in self.users else set()
        steps = path.strip("/").split("/")
        for level in ("/" + "/".join(steps[:depth]) for depth in range(len(steps), -1, -1)):
            here = {e: down for e, down in self.acl.items() if e.path == level and (down or level == path)}
            own = {e.roleid: down for e, down in here.items() if e.type != "group" and e.ugid == principal}
            shared = {e.roleid: down for e, down in here.items() if e.type == "group" and e.ugid in groups}
            if own or shared:
                return own or shared
        return {}
