"""Defines the permission checks that routes declare. Each raises if the caller fails it."""

import re
from dataclasses import dataclass
from typing import Protocol

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call, granting_privileges
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, denied


class Check(Protocol):
    def __call__(self, call: Call) -> None: ...


@dataclass(frozen=True)
class AnyLogin:
    def __call__(self, call: Call) -> None:
        pass


@dataclass(frozen=True)
class NoLogin(AnyLogin):
    pass


@dataclass(frozen=True)
class Has:
    """Requires all of the privileges on a path or, with `any`, one of them."""

    path: str
    privileges: str
    any: bool = False

    def __call__(self, call: Call) -> None:
        names = self.privileges.split()
        for any_of in [names] if self.any else [[name] for name in names]:
            call.require(_filled(self.path, call), *any_of)


@dataclass(frozen=True)
class MayGrant:
    path: str

    def __call__(self, call: Call) -> None:
        path = _filled(self.path, call)
        call.require(path, *granting_privileges(path))


@dataclass(frozen=True)
class IsSelf:
    def __call__(self, call: Call) -> None:
        if call.principal != call.get("userid"):
            raise denied()


@dataclass(frozen=True)
class MayAllocateInRealm:
    def __call__(self, call: Call) -> None:
        call.require(f"/access/realm/{call.get('userid', '').rpartition('@')[2]}", "Realm.AllocateUser")


@dataclass(frozen=True)
class OverUsersGroup:
    """Requires any of the privileges on all groups, or on the user's and those that the request names."""

    privileges: str
    groups_parameter: str | None = None

    def __call__(self, call: Call) -> None:
        names = self.privileges.split()
        if call.may("/access/groups", *names):
            return
        groups = {each for each in call.site.access.groups if call.may(f"/access/groups/{each}", *names)}
        allowed = bool(groups)
        if allowed and self.groups_parameter != "create":
            allowed = not groups.isdisjoint(call.site.access.user(call["userid"]).groups)
        if allowed and self.groups_parameter:
            allowed = bool(call.listed("groups")) and groups.issuperset(call.listed("groups"))
        if not allowed:
            raise denied()


@dataclass(frozen=True)
class Both:
    first: Check
    second: Check

    def __call__(self, call: Call) -> None:
        self.first(call)
        self.second(call)


@dataclass(frozen=True)
class Either:
    first: Check
    second: Check

    def __call__(self, call: Call) -> None:
        for check in (self.first, self.second):
            try:
                return check(call)
            except ApiError:
                continue
        raise denied()


def _filled(template: str, call: Call) -> str:
    return "/" + re.sub(r"\{(\w+)\}", lambda found: str(call.get(found[1], "")), template).strip("/")
