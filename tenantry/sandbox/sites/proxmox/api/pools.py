"""Resource pools."""

from typing import Any

from tenantry.sandbox.sites.proxmox.api.cluster import storage_row, vm_row
from tenantry.sandbox.sites.proxmox.dispatch.calls import Call, granting_privileges
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model import user_cfg
from tenantry.sandbox.sites.proxmox.model.access import Pool
from tenantry.sandbox.sites.proxmox.model.errors import ApiError

_ALLOCATES = Has("/pool/{poolid}", "Pool.Allocate")


@route("GET /pools", AnyLogin(), "poolid:pool")
def list_pools(call: Call) -> Any:
    if "poolid" in call.parameters:
        # Proxmox checks Pool.Audit here, and then ignores the result.
        pool = _pool(call)
        return [
            {**_described(call["poolid"], pool), "members": [_member(call, m) for m in sorted(pool.members)]}
        ]
    pools = sorted(call.site.access.pools.items())
    return [_described(name, pool) for name, pool in pools if call.may(f"/pool/{name}", "Pool.Audit")]


@route("POST /pools", _ALLOCATES, "poolid!:pool comment")
def create_pool(call: Call) -> None:
    pools, name = call.site.access.pools, call["poolid"]
    if name in pools:
        raise ApiError(f"create pool failed: pool '{name}' already exists")
    if (parent := name.rpartition("/")[0]) and parent not in pools:
        raise ApiError(f"create pool failed: parent '{parent}' of pool '{name}' does not exist")
    if call.site.major >= 9 and not name[0].isalpha():
        raise ApiError("pool name must start with a letter")
    line = f"pool:{name}:{user_cfg.escaped(call.get('comment', ''))}:::\n"
    user_cfg.require_room(call.site.access, "create pool failed", line)
    pools[name] = Pool(call.get("comment", ""))


@route("PUT /pools", _ALLOCATES, "poolid!:pool comment vms storage delete:bool allow-move:bool")
def update_pool(call: Call) -> None:
    pool = _pool(call)
    members = [
        *(f"/vms/{each}" for each in call.listed("vms")),
        *(f"/storage/{s}" for s in call.listed("storage")),
    ]
    for member in members:
        _check_membership(call, pool, member)
    longer = user_cfg.escaped(call.get("comment", ""))[len(user_cfg.escaped(pool.comment)) :]
    joining = "" if call.get("delete") else "".join(f",{each.rpartition('/')[2]}" for each in members)
    user_cfg.require_room(call.site.access, "update pools failed", longer + joining)
    pool.comment = call.get("comment", pool.comment)
    for member in members:
        for other in call.site.access.pools.values() if member.startswith("/vms/") else [pool]:
            other.members.discard(member)
        if not call.get("delete"):
            pool.members.add(member)


@route("DELETE /pools", _ALLOCATES, "poolid!:pool")
def delete_pool(call: Call) -> None:
    access, name = call.site.access, call["poolid"]
    if contents := [*_pool(call).members, *(other for other in access.pools if other.startswith(f"{name}/"))]:
        raise ApiError(f"delete pool failed: pool '{name}' is not empty (contains {contents[0]})")
    del access.pools[name]
    # The ACLs of a nested pool stay behind.
    if "/" not in name:
        access.forget(f"/pool/{name}")


def _check_membership(call: Call, pool: Pool, member: str) -> None:
    call.require(member, *granting_privileges(member))
    _member(call, member)
    if (member in pool.members) != bool(call.get("delete")):
        raise ApiError(
            f"update pools failed: {member} is {'not' if call.get('delete') else 'already'} a pool member"
        )
    if member.startswith("/vms/") and not call.get("delete") and (other := call.site.access.pool_of(member)):
        if not call.get("allow-move"):
            raise ApiError(
                f"update pools failed: VM belongs already to pool '{other}' and 'allow-move' is not set"
            )
        call.require(f"/pool/{other}", "Pool.Allocate")


def _pool(call: Call) -> Pool:
    if call["poolid"] not in call.site.access.pools:
        raise ApiError(f"pool '{call['poolid']}' does not exist")
    return call.site.access.pools[call["poolid"]]


def _described(name: str, pool: Pool) -> dict[str, str]:
    return {"poolid": name, **({"comment": pool.comment} if pool.comment else {})}


def _member(call: Call, path: str) -> dict[str, Any]:
    site, (_, kind, name) = call.site, path.split("/")
    if kind == "storage":
        return storage_row(site, site.stores.storage(name), site.hosts[0])
    if not name.isdigit() or int(name) not in site.vms:
        raise ApiError(f"no such VMID '{name}'")
    return vm_row(site, site.vms[int(name)])
