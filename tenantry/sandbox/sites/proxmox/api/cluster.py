"""The cluster-wide lists, the hosts and their tasks. What a caller may not see is silently left out."""

import itertools
from collections import Counter
from collections.abc import Iterator, Reversible
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.datacenter import HOST_CPUS, HOST_MEMORY, Datacenter, Task
from tenantry.sandbox.sites.proxmox.model.errors import bad_parameter
from tenantry.sandbox.sites.proxmox.model.guests import Vm
from tenantry.sandbox.sites.proxmox.model.storage import GIB, Storage

Row = dict[str, Any]

_TASKS_LISTED = 25


@route("GET /version", AnyLogin())
def version(call: Call) -> Any:
    return {"version": call.site.release, "release": call.site.release.rpartition(".")[0], "repoid": "0" * 16}


@route("GET /cluster/resources", AnyLogin(), "type:vm|storage|node|sdn")
def resources(call: Call) -> Any:
    kinds = {"pool": _pools, "vm": _vms, "node": _hosts, "storage": _storages}
    return [row for kind, rows in kinds.items() if call.get("type", kind) == kind for row in rows(call)]


@route("GET /cluster/status", Has("/", "Sys.Audit"))
def status(call: Call) -> Any:
    site = call.site
    hosts: list[Row] = [
        {
            "type": "node",
            "id": f"node/{name}",
            "name": name,
            "ip": str(ip),
            "online": int(site.is_online(name)),
        }
        for name, ip in site.addresses.items()
    ]
    cluster = {"type": "cluster", "id": "cluster", "name": "sandbox", "quorate": int(site.has_quorum)}
    return [cluster, *hosts] if len(hosts) > 1 else hosts


@route("GET /cluster/nextid", AnyLogin(), "vmid:vmid")
def next_id(call: Call) -> Any:
    if call.get("vmid") in call.site.vms:
        raise bad_parameter("vmid", f"VM {call['vmid']} already exists")
    return str(call.get("vmid") or next(vmid for vmid in itertools.count(100) if vmid not in call.site.vms))


@route("GET /nodes", AnyLogin())
def list_hosts(call: Call) -> Any:
    return list(_hosts(call))


@route("GET /nodes/{node}/status", Has("/nodes/{node}", "Sys.Audit"))
def host_status(call: Call) -> Any:
    used = _used_memory(call.site, call["node"])
    return {
        "pveversion": f"pve-manager/{call.site.release}/{'0' * 16}",
        "cpuinfo": {"cpus": HOST_CPUS, "cores": HOST_CPUS, "sockets": 1},
        "memory": {"total": HOST_MEMORY, "used": used, "free": HOST_MEMORY - used},
    }


@route("GET /cluster/tasks", AnyLogin())
def list_tasks(call: Call) -> Any:
    def row(task: Task) -> Row:
        fields = _decoded(task)
        ending = {"endtime": fields["starttime"], "status": task.work.result()} if task.work.done() else {}
        return fields | ending

    rows = map(row, _recent(call.site.tasks.values()))
    return (
        list(rows)
        if call.may("/", "Sys.Audit")
        else [each for each in rows if each["user"] == call.principal]
    )


@route("GET /nodes/{node}/tasks/{upid}/status", AnyLogin())
def task_status(call: Call) -> Any:
    task = _task(call)
    outcome = {"status": "stopped", "exitstatus": task.work.result()} if task.work.done() else {}
    return {**_decoded(task), "status": "running", **outcome}


@route("GET /nodes/{node}/tasks/{upid}/log", AnyLogin(), "start:int limit:int")
def task_log(call: Call) -> Any:
    work = _task(call).work
    if not work.done():
        return []
    return [{"n": 1, "t": "TASK OK" if work.result() == "OK" else f"TASK ERROR: {work.result()}"}]


def vm_row(site: Datacenter, vm: Vm) -> Row:
    row = {"id": f"qemu/{vm.vmid}", "type": "qemu", "vmid": vm.vmid, "node": vm.host, "status": "unknown"}
    if vm.has_statistics and site.is_online(vm.host):
        figures = {"maxcpu": vm.cpus, "mem": vm.memory if vm.running else 0}
        row |= {**vm.summary, **figures, "template": vm.config.get("template", 0)}
    return row | ({"hastate": site.ha[vm.vmid]} if vm.vmid in site.ha else {})


def storage_row(site: Datacenter, storage: Storage, host: str) -> Row:
    is_available = site.is_online(host) and site.stores.is_active(storage, host)
    size, used = site.stores.usage(storage, host)
    return {
        "id": f"storage/{host}/{storage.name}",
        "type": "storage",
        "storage": storage.name,
        "node": host,
        "plugintype": storage.type,
        "content": ",".join(sorted(storage.content)),
        "shared": int(storage.is_shared),
        "status": "available" if is_available else "unknown",
        **({"maxdisk": size, "disk": used} if is_available else {}),
    }


def _decoded(task: Task) -> Row:
    """Returns the fields of a task's UPID. A token is named apart from its user."""
    _, host, pid, pstart, started, kind, subject, *_ = task.upid.split(":")
    user, _, token = task.owner.partition("!")
    numbers = {"pid": int(pid, 16), "pstart": int(pstart, 16), "starttime": int(started, 16)}
    owner = {"user": user, **({"tokenid": token} if token else {})}
    return {"upid": task.upid, "node": host, "type": kind, "id": subject, **numbers, **owner}


def _used_memory(site: Datacenter, host: str) -> int:
    guests = sum(vm.memory for vm in site.vms.values() if vm.host == host and vm.running)
    return min(2 * GIB + guests, HOST_MEMORY)


def _recent(tasks: Reversible[Task]) -> Iterator[Task]:
    """Yields every task that runs, and the last few of each host."""
    counts: Counter[str] = Counter()
    for task in reversed(tasks):
        counts[host := task.upid.split(":")[1]] += 1
        if counts[host] <= _TASKS_LISTED or not task.work.done():
            yield task


def _task(call: Call) -> Task:
    task = call.site.tasks.get(call["upid"])
    if task is None:
        raise bad_parameter("upid", "no such task")
    if call.principal not in (task.owner, task.owner.partition("!")[0]):
        call.require(f"/nodes/{call['node']}", "Sys.Audit")
    return task


def _pools(call: Call) -> Iterator[Row]:
    for name in call.site.access.pools:
        if call.may(f"/pool/{name}", "Pool.Audit"):
            yield {"id": f"/pool/{name}", "type": "pool", "pool": name}


def _vms(call: Call) -> Iterator[Row]:
    for vm in call.site.vms.values():
        if call.may(vm.path, "VM.Audit"):
            pool = call.site.access.pool_of(vm.path)
            shown = {"pool": pool} if pool and call.may(f"/pool/{pool}", "Pool.Audit") else {}
            yield {**vm_row(call.site, vm), **shown}


def _hosts(call: Call) -> Iterator[Row]:
    for host in call.site.hosts:
        online = call.site.is_online(host)
        row: Row = {
            "id": f"node/{host}",
            "type": "node",
            "node": host,
            "status": "online" if online else "offline",
        }
        if online and call.may(f"/nodes/{host}", "Sys.Audit"):
            row |= {"maxcpu": HOST_CPUS, "maxmem": HOST_MEMORY, "mem": _used_memory(call.site, host)}
        yield row


def _storages(call: Call) -> Iterator[Row]:
    for storage in call.site.stores.defined.values():
        if call.may(f"/storage/{storage.name}", "Datastore.Audit"):
            yield from (
                storage_row(call.site, storage, h) for h in call.site.hosts if storage.is_enabled_on(h)
            )
