"""Roles, groups and ACLs."""

import re
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Has, MayGrant
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model import user_cfg
from tenantry.sandbox.sites.proxmox.model.access import Entry
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter

_STEP = r"/[-_.A-Za-z0-9]+"
_ACL_PATH = re.compile(
    rf"/|/access(/(groups|realm)({_STEP})?)?|/(nodes|storage)({_STEP})?|/pool({_STEP}){{0,3}}"
    rf"|/vms(/[1-9]\d{{2,}})?|/sdn(/zones({_STEP}){{0,3}})?|/mapping({_STEP}){{0,2}}"
)
_TOP_PATHS = ("/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms")


@route("GET /access/roles", AnyLogin())
def list_roles(call: Call) -> Any:
    access = call.site.access
    return [
        {"roleid": name, "privs": ",".join(sorted(privileges)), "special": int(name in access.built_in)}
        for name, privileges in access.roles.items()
    ]


@route("GET /access/roles/{roleid}", AnyLogin())
def read_role(call: Call) -> Any:
    return dict.fromkeys(sorted(_role(call, call["roleid"])), 1)


@route("POST /access/roles", Has("/access", "Sys.Modify"), "roleid!:id privs")
def create_role(call: Call) -> None:
    if call["roleid"].lower().startswith("pve"):
        raise bad_parameter(
            "roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace"
        )
    if call["roleid"] in call.site.access.roles:
        raise ApiError(f"create role failed: role '{call['roleid']}' already exists")
    call.site.access.roles[call["roleid"]] = _named_privileges(call)


@route("PUT /access/roles/{roleid}", Has("/access", "Sys.Modify"), "privs append:bool")
def update_role(call: Call) -> None:
    before = _custom_role(call)
    call.site.access.roles[call["roleid"]] = _named_privileges(call) | (
        before if call.get("append") else set()
    )


@route("DELETE /access/roles/{roleid}", Has("/access", "Sys.Modify"))
def delete_role(call: Call) -> None:
    _custom_role(call)
    del call.site.access.roles[call["roleid"]]
    call.site.access.drop_entries(lambda entry: entry.roleid == call["roleid"])


@route("GET /access/groups", AnyLogin())
def list_groups(call: Call) -> Any:
    access, sees = call.site.access, ("User.Modify", "Sys.Audit", "Group.Allocate")
    return [
        {
            "groupid": group,
            "users": ",".join(name for name, user in access.users.items() if group in user.groups),
        }
        for group in sorted(access.groups)
        if call.may(f"/access/groups/{group}", *sees)
    ]


@route("POST /access/groups", Has("/access/groups", "Group.Allocate"), "groupid!:id comment")
def create_group(call: Call) -> None:
    if call["groupid"] in call.site.access.groups:
        raise ApiError(f"create group failed: group '{call['groupid']}' already exists")
    call.site.access.groups.add(call["groupid"])


@route("GET /access/acl", AnyLogin())
def list_acl(call: Call) -> Any:
    acl, audits = call.site.access.acl, call.may("/access", "Sys.Audit")
    shown = {path for path in {entry.path for entry in acl} if audits or call.may_grant(path)}
    return [{**entry._asdict(), "propagate": int(down)} for entry, down in acl.items() if entry.path in shown]


@route("PUT /access/acl", MayGrant("{path}"), "path! roles! users groups tokens propagate:bool delete:bool")
def update_acl(call: Call) -> None:
    path, propagate, access = "/" + call["path"].strip("/"), bool(call.get("propagate", 1)), call.site.access
    if not _ACL_PATH.fullmatch(path):
        raise bad_parameter("path", f"invalid ACL path '{path}'")
    tokens = {f"{name}!{token}" for name, user in access.users.items() for token in user.tokens}
    existing = {"user": set(access.users), "group": access.groups, "token": tokens}
    subjects = [(kind, name) for kind in existing for name in call.listed(f"{kind}s")]
    if not subjects:
        raise bad_parameter("users", "either 'users', 'groups' or 'tokens' is required.")
    for kind, name in subjects:
        if name not in existing[kind]:
            raise ApiError(f"ACL update failed: {kind} '{name}' does not exist")
    for role in call.listed("roles"):
        _check_subset(call, path, role, propagate)
    if not call.get("delete"):
        user_cfg.require_room(access, "ACL update failed", "".join(f",{name}" for _, name in subjects))
    for entry in (Entry(path, *subject, role) for subject in subjects for role in call.listed("roles")):
        if call.get("delete"):
            access.acl.pop(entry, None)
        else:
            access.acl[entry] = propagate


@route("GET /access/permissions", AnyLogin(), "path userid")
def permissions(call: Call) -> Any:
    access, who = call.site.access, call.get("userid", call.principal)
    user, _, token = who.partition("!")
    if call.principal not in (who, user):
        call.require("/access", "Sys.Audit")
    if token not in ("", *access.user(user).tokens):
        raise ApiError(f"no such token '{token}' for user '{user}'")
    members = (member for pool in access.pools.values() for member in pool.members)
    paths = [call["path"]] if call.get("path") else {*_TOP_PATHS, *(e.path for e in access.acl), *members}
    found = {path: {name: int(down) for name, down in access.privileges(who, path).items()} for path in paths}
    return {path: held for path, held in found.items() if held or call.get("path")}


def _check_subset(call: Call, path: str, role: str, propagate: bool) -> None:
    """Refuses a grant beyond the caller's own privileges, unless it has Permissions.Modify."""
    privileges, held = _role(call, role, "ACL update failed: "), call.held(path)
    if "Permissions.Modify" in held:
        return
    if role == "NoAccess" or any(name not in held or (propagate and not held[name]) for name in privileges):
        raise bad_parameter("role", f"Cannot add role '{role}' - requires 'Permissions.Modify' or superset")


def _role(call: Call, name: str, prefix: str = "") -> set[str]:
    if name not in call.site.access.roles:
        raise ApiError(f"{prefix}role '{name}' does not exist")
    return call.site.access.roles[name]


def _custom_role(call: Call) -> set[str]:
    if call["roleid"] in call.site.access.built_in:
        raise ApiError(f"auto-generated role '{call['roleid']}' cannot be modified")
    return _role(call, call["roleid"])


def _named_privileges(call: Call) -> set[str]:
    for name in call.listed("privs"):
        if name not in call.site.access.roles["Administrator"]:
            raise ApiError(f"invalid privilege '{name}'")
    return set(call.listed("privs"))
