"""HA resources. A request to start or stop one is only queued: its task ends at once, and HA acts later.

A resource that HA fails to start or stop goes into the state `error`, in which HA refuses both requests.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.access import ROOT
from tenantry.sandbox.sites.proxmox.model.errors import ApiError

# Real hosts take up to twenty.
_REACTION_SECONDS = 0.5


@route("GET /cluster/ha/groups", Has("/", "Sys.Audit"))
def list_groups(call: Call) -> Any:
    if call.site.major >= 9:
        raise ApiError("cannot index groups: ha groups have been migrated to rules")
    return []


@route("POST /cluster/ha/resources", Has("/", "Sys.Console"), r"sid!:vm:\d+")
def add_resource(call: Call) -> None:
    vmid = int(call["sid"].removeprefix("vm:"))
    if vmid not in call.site.vms:
        raise ApiError(f"resource '{call['sid']}' does not exist in cluster")
    call.site.ha[vmid] = "started" if call.site.vms[vmid].running else "stopped"


@route("GET /cluster/ha/resources/{sid}", Has("/", "Sys.Audit"))
def read_resource(call: Call) -> Any:
    states = {f"vm:{vmid}": state for vmid, state in call.site.ha.items()}
    if call["sid"] not in states:
        raise ApiError(f"no such resource '{call['sid']}'")
    return {"sid": call["sid"], "type": "vm", "state": states[call["sid"]]}


def request_state(call: Call, state: str, work: Callable[[], None]) -> str:
    """Queues the work that brings the call's VM to `started` or `stopped`, and returns the request's UPID."""
    site, vm, verb = call.site, call.vm, "start" if state == "started" else "stop"

    async def act() -> None:
        await asyncio.sleep(_REACTION_SECONDS)
        if site.ha.get(vm.vmid, state) != state:
            try:
                work()
            except ApiError:
                site.ha[vm.vmid] = "error"
                raise
            site.ha[vm.vmid] = state

    def queue() -> None:
        if site.ha.get(vm.vmid) == "error":
            # The reason is only in the task's log.
            words = (
                f"set vm:{vm.vmid} --state started" if verb == "start" else f"crm-command stop vm:{vm.vmid} 0"
            )
            raise ApiError(f"command 'ha-manager {words}' failed: exit code 255")
        site.start_task(vm.host, f"qm{verb}", vm.vmid, ROOT, act)

    return call.task(f"ha{verb}", queue)
