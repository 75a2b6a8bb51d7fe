"""Starts and stops a VM, and returns only once that has happened.

For a VM that HA manages, the task only queues a request, which HA carries out some seconds later.
"""

import time

from tenantry.clients.waiting import wait_until
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row

_SHUTDOWN_SECONDS = 180
# It covers a shutdown.
_HA_SECONDS = 300
# The states of HA in which it has no request left to carry out.
_AT_REST = {"stopped": ("stopped", "disabled", "error"), "running": ("started",)}


def start(api: Proxmox, member: Row) -> None:
    _change(api, member, "start", "start", "running")


def shut_down(api: Proxmox, member: Row) -> None:
    _change(api, member, "shutdown", "shut down", "stopped", timeout=_SHUTDOWN_SECONDS, forceStop=1)


def power_off(api: Proxmox, member: Row) -> None:
    _change(api, member, "stop", "stop", "stopped")


def _change(api: Proxmox, member: Row, command: str, verb: str, wanted: str, **parameters: int) -> None:
    vmid = member["vmid"]
    task = api.post(f"/nodes/{member['node']}/qemu/{vmid}/status/{command}", **parameters)
    is_request = task and task.split(":")[5] in ("hastart", "hastop")
    try:
        api.wait_for_task(task, f"{verb} VM {vmid}")
    except ProxmoxError:
        # In the state `error`, HA refuses even to stop a VM that is stopped.
        if not is_request or _pending(api, vmid, wanted):
            raise
        return
    if is_request:
        heading = f"HA did not {verb} VM {vmid} in time. See Datacenter > HA."
        wait_until(lambda: _pending(api, vmid, wanted), time.time() + _HA_SECONDS, heading)


def _pending(api: Proxmox, vmid: int, wanted: str) -> list[str]:
    """Says what HA has yet to do, and raises if it has given up."""
    # HA may start it on another host.
    hosts = [row["node"] for row in api.get("/cluster/resources", type="vm") if row["vmid"] == vmid]
    status = api.find(f"/nodes/{hosts[0]}/qemu/{vmid}/status/current") if hosts else None
    if status is None:
        return [f"VM {vmid} is on no host"]
    state = status["ha"].get("state")
    if status["status"] == wanted and (state in _AT_REST[wanted] or not status["ha"]["managed"]):
        return []
    if state == "error":
        raise TenantryError(
            f"VM {vmid} is {status['status']}, and HA has given up on it. Mend the cause, which its task "
            f"history shows. Then run this as root on a host, and try again:\n"
            f"  ha-manager set vm:{vmid} --state disabled"
        )
    return [f"VM {vmid} is {status['status']}, and HA calls it {state}"]
