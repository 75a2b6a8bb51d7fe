"""Talos's services, as `talosctl service` lists them."""

import time
from dataclasses import dataclass

from tenantry.sandbox.talos.etcd import Etcd
from tenantry.sandbox.talos.machine import Machine

_PULL_SECONDS = 20 * 60

# What gives up after many tries lists each error that it met, one to a line.
_GAVE_UP_JOINING = (
    "Failed to run pre stage: failed to build initial etcd cluster: failed to build cluster arguments: "
    "2 error(s) occurred:\n\terror adding member: etcdserver: unhealthy cluster\n\ttimeout"
)
_GAVE_UP_PULLING = (
    "Failed to run pre stage: 2 error(s) occurred:\n\tfailed to pull image: i/o timeout\n\ttimeout"
)


@dataclass(frozen=True)
class Service:
    state: str
    last_event: str
    is_up: bool = False


_UP = Service("Running", "Health check successful", is_up=True)
_LACKS_AGENT_PORT = Service("Waiting", 'Waiting for file "/dev/virtio-ports/org.qemu.guest_agent.0" to exist')


async def of(machine: Machine, etcd: Etcd | None) -> dict[str, Service]:
    services = {"kubelet": _UP}
    if etcd:
        event = _GAVE_UP_JOINING if etcd.state == "Failed" else etcd.state
        services["etcd"] = Service(etcd.state, event, await etcd.is_healthy())
    if machine.address not in machine.network.kubelets and (obstacle := machine.blocked_on):
        services = dict.fromkeys(services, _blocked(machine, obstacle))
    if "qemu-guest-agent" in machine.extensions:
        services["ext-qemu-guest-agent"] = _UP if machine.hardware.has_agent_port else _LACKS_AGENT_PORT
    return {"apid": _UP, **services}


def _blocked(machine: Machine, event: str) -> Service:
    if event.startswith("Waiting"):
        return Service("Waiting", event)
    if time.monotonic() - machine.booted_at > _PULL_SECONDS:
        return Service("Failed", _GAVE_UP_PULLING)
    return Service("Preparing", event)
