"""Users, their tokens, and logging in with a password."""

import secrets
import uuid
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import (
    AnyLogin,
    Both,
    Either,
    IsSelf,
    MayAllocateInRealm,
    NoLogin,
    OverUsersGroup,
)
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model import user_cfg
from tenantry.sandbox.sites.proxmox.model.access import REALMS, Token, User
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter

_FIELDS = "groups comment enable:bool expire:int"
_TOKEN = "/access/users/{userid}/token/{tokenid}"
_OWNS_TOKENS = Either(IsSelf(), OverUsersGroup("User.Modify"))


@route("POST /access/ticket", NoLogin(), "username! password! realm")
def log_in(call: Call) -> Any:
    name = "@".join(filter(None, [call["username"], call.get("realm")]))
    user, tickets = call.site.access.users.get(name), call.site.tickets
    renews = tickets.get(call["password"], [None])[0] == name
    if not (user and user.is_active and (renews or user.password == call["password"])):
        raise ApiError("authentication failure", 401)
    ticket, csrf = f"PVE:{name}:{secrets.token_hex(16)}", secrets.token_hex(16)
    tickets[ticket] = name, csrf
    return {"username": name, "ticket": ticket, "CSRFPreventionToken": csrf, "cap": {}}


@route("GET /access/users", AnyLogin())
def list_users(call: Call) -> Any:
    def is_shown(name: str, user: User) -> bool:
        paths = ["/access/groups", *(f"/access/groups/{group}" for group in user.groups)]
        return name == call.principal or any(call.may(path, "User.Modify", "Sys.Audit") for path in paths)

    return [
        {"userid": name, **_described(user), "groups": ",".join(sorted(user.groups))}
        for name, user in call.site.access.users.items()
        if is_shown(name, user)
    ]


@route("GET /access/users/{userid}", OverUsersGroup("User.Modify Sys.Audit"))
def read_user(call: Call) -> Any:
    user = call.site.access.user(call["userid"])
    return {**_described(user), "tokens": {name: _token_info(token) for name, token in user.tokens.items()}}


@route(
    "POST /access/users",
    Both(MayAllocateInRealm(), OverUsersGroup("User.Modify", "create")),
    f"userid!:user password:password {_FIELDS}",
)
def create_user(call: Call) -> None:
    name = call["userid"]
    if (realm := name.rpartition("@")[2]) not in REALMS:
        raise ApiError(f"create user failed: authentication domain '{realm}' does not exist")
    if name in call.site.access.users:
        raise ApiError(f"create user failed: user '{name}' already exists")
    line = f"user:{name}:1:0::::{user_cfg.escaped(call.get('comment', ''))}::\n"
    user_cfg.require_room(call.site.access, "create user failed", line)
    call.site.access.users[name] = _changed(call, User(password=call.get("password")))


@route("PUT /access/users/{userid}", OverUsersGroup("User.Modify", "update"), f"append:bool {_FIELDS}")
def update_user(call: Call) -> None:
    _changed(call, call.site.access.user(call["userid"]))


@route("DELETE /access/users/{userid}", Both(MayAllocateInRealm(), OverUsersGroup("User.Modify")))
def delete_user(call: Call) -> None:
    access, name = call.site.access, call["userid"]
    access.user(name)
    del access.users[name]
    access.drop_entries(lambda entry: entry.type != "group" and entry.ugid.partition("!")[0] == name)


@route("GET /access/users/{userid}/token", _OWNS_TOKENS)
def list_tokens(call: Call) -> Any:
    tokens = call.site.access.user(call["userid"]).tokens
    return [{"tokenid": name, **_token_info(token)} for name, token in tokens.items()]


@route(f"GET {_TOKEN}", _OWNS_TOKENS)
def read_token(call: Call) -> Any:
    return _token_info(_token(call))


@route(f"POST {_TOKEN}", _OWNS_TOKENS, "privsep:bool expire:int comment")
def create_token(call: Call) -> Any:
    tokens = call.site.access.user(call["userid"]).tokens
    if call["tokenid"] in tokens:
        raise bad_parameter("tokenid", "Token already exists.")
    user_cfg.require_room(call.site.access, "generating token failed", f"token:{_full_id(call)}:0:1::\n")
    token = Token(
        str(uuid.uuid4()), bool(call.get("privsep", 1)), call.get("expire", 0), call.get("comment", "")
    )
    tokens[call["tokenid"]] = token
    return {"full-tokenid": _full_id(call), "value": token.secret, "info": _token_info(token)}


@route(f"DELETE {_TOKEN}", _OWNS_TOKENS)
def delete_token(call: Call) -> None:
    _token(call)
    del call.site.access.users[call["userid"]].tokens[call["tokenid"]]
    call.site.access.drop_entries(lambda entry: entry.ugid == _full_id(call))


def _changed(call: Call, user: User) -> User:
    if unknown := sorted({*call.listed("groups")} - call.site.access.groups):
        raise ApiError(f"no such group '{unknown[0]}'")
    if "groups" in call.parameters:
        user.groups = {*call.listed("groups"), *(user.groups if call.get("append") else ())}
    user.comment = call.get("comment", user.comment)
    user.enable = bool(call.get("enable", user.enable))
    user.expire = call.get("expire", user.expire)
    return user


def _described(user: User) -> dict[str, Any]:
    comment = {"comment": user.comment} if user.comment else {}
    return {"enable": int(user.enable), "expire": user.expire, "groups": sorted(user.groups), **comment}


def _full_id(call: Call) -> str:
    return f"{call['userid']}!{call['tokenid']}"


def _token(call: Call) -> Token:
    tokens = call.site.access.user(call["userid"]).tokens
    if call["tokenid"] not in tokens:
        raise ApiError(f"no such token '{call['tokenid']}' for user '{call['userid']}'")
    return tokens[call["tokenid"]]


def _token_info(token: Token) -> dict[str, Any]:
    comment = {"comment": token.comment} if token.comment else {}
    return {"privsep": int(token.privsep), "expire": token.expire, **comment}
