"""Storage definitions, and their state on each host."""

from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter
from tenantry.sandbox.sites.proxmox.model.storage import CAPACITY, Storage

SEES_STORAGE = Has("/storage/{storage}", "Datastore.Audit Datastore.AllocateSpace", any=True)

_DEFINES = Has("/storage", "Datastore.Allocate")
_CHANGEABLE = "content nodes disable:bool shared:bool sparse:bool"
_COMMON = {"type", "content", "nodes", "disable"}
# What each type requires, and what else it takes.
_OPTIONS = {
    "dir": ({"path"}, {"shared"}),
    "zfspool": ({"pool"}, {"sparse"}),
    "lvmthin": ({"vgname", "thinpool"}, set()),
    "rbd": (set(), {"pool", "namespace"}),
}


@route("GET /storage", AnyLogin())
def list_definitions(call: Call) -> Any:
    return [_definition(storage) for storage in _visible(call)]


@route("GET /storage/{storage}", Has("/storage/{storage}", "Datastore.Allocate"))
def read_definition(call: Call) -> Any:
    return _definition(call.site.stores.storage(call["storage"]))


@route(
    "POST /storage",
    _DEFINES,
    f"storage!:storage type!:{'|'.join(_OPTIONS)} path pool namespace vgname thinpool {_CHANGEABLE}",
)
def define(call: Call) -> Any:
    if call["storage"] in call.site.stores.defined:
        raise ApiError(f"create storage failed: storage ID '{call['storage']}' already defined")
    return _store(call, {})


@route("PUT /storage/{storage}", _DEFINES, f"{_CHANGEABLE} delete")
def redefine(call: Call) -> Any:
    return _store(call, call.site.stores.storage(call["storage"]).settings)


@route("DELETE /storage/{storage}", _DEFINES)
def undefine(call: Call) -> None:
    del call.site.stores.defined[call.site.stores.storage(call["storage"]).name]
    call.site.access.forget(f"/storage/{call['storage']}")


@route("GET /nodes/{node}/storage", AnyLogin(), "storage:storage")
def list_states(call: Call) -> Any:
    return [_state(call, each) for each in _visible(call) if call.get("storage", each.name) == each.name]


@route("GET /nodes/{node}/storage/{storage}/status", SEES_STORAGE)
def read_state(call: Call) -> Any:
    if call["storage"] not in call.site.stores.defined:
        raise bad_parameter("storage", "No such storage.")
    return _state(call, call.site.stores.defined[call["storage"]])


@route("GET /nodes/{node}/scan/zfs", _DEFINES)
def scan_zfs(call: Call) -> Any:
    """Lists the ZFS datasets. `size` is what ZFS calls `avail`, which a quota lowers."""
    stores, names = call.site.stores, sorted(call.site.stores.datasets[call["node"]])
    sizes = {name: stores.quotas.get(f"zfspool:{name}", CAPACITY) for name in names}
    return [{"pool": name, "size": size, "free": size} for name, size in sizes.items()]


@route("GET /nodes/{node}/ceph/pool", Has("/", "Sys.Audit Datastore.Audit", any=True))
def list_ceph_pools(call: Call) -> Any:
    if not (pools := sorted({name.partition("/")[0] for name in call.site.stores.prepared_of("rbd")})):
        raise ApiError("binary not installed: /usr/bin/ceph-mon")
    return [{"pool": number, "pool_name": name} for number, name in enumerate(pools, 1)]


def _visible(call: Call) -> list[Storage]:
    defined = call.site.stores.defined.values()
    return [
        s for s in defined if call.may(f"/storage/{s.name}", "Datastore.Audit", "Datastore.AllocateSpace")
    ]


def _store(call: Call, before: dict[str, Any]) -> dict[str, str]:
    settings = {**before, **call.parameters}
    name = settings.pop("storage")
    for key in ("delete", *call.listed("delete")):
        settings.pop(key, None)
    required, optional = _OPTIONS[settings["type"]]
    if missing := sorted(required - settings.keys()):
        raise ApiError(f"missing value for required option '{missing[0]}'")
    if stray := sorted(settings.keys() - required - optional - _COMMON):
        raise ApiError(f"unexpected property '{stray[0]}'")
    storage = Storage(name, settings)
    if not before:
        call.site.stores.activate(storage, call.served_by)
    call.site.stores.defined[name] = storage
    return {"storage": name, "type": settings["type"]}


def _definition(storage: Storage) -> dict[str, Any]:
    return {"storage": storage.name, **storage.settings, **({"shared": 1} if storage.is_shared else {})}


def _state(call: Call, storage: Storage) -> dict[str, Any]:
    """Returns a storage's state on a host. A broken backing store shows as inactive, not as an error."""
    stores, host = call.site.stores, call["node"]
    active = stores.is_active(storage, host)
    total, used = stores.usage(storage, host)
    return {
        "storage": storage.name,
        "type": storage.type,
        "content": ",".join(sorted(storage.content)),
        "shared": int(storage.is_shared),
        "enabled": int(storage.is_enabled_on(host)),
        "active": int(active),
        "total": total,
        "used": used,
        "avail": total - used,
    }
