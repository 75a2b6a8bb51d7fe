"""Runs one real container outside any cluster: `python -m tests.support.lone_pod SCENE FOLDER`.

This process stands for the sandbox. It first enters a network namespace of its own, which has only a loopback
interface. Every address is local there, so even a broken runtime could send no packet to another machine.
"""

import asyncio
import json
import os
import select
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tenantry.sandbox.kubernetes.containers import ExitError
from tenantry.sandbox.kubernetes.runtime import Runtime
from tenantry.sandbox.runtime import pods
from tenantry.sandbox.runtime.containers import RealContainer
from tenantry.sandbox.runtime.shim import linux
from tests.support import lone_container
from tests.support.real_pods import OWN, dialling, script

ON_LOOPBACK, OFF_LOOPBACK, PORT = "127.1.0.1", "10.1.0.1", 8000


async def output_of(code, folder):
    lines, simulated = [], lone_container.container(folder, [], containers=[])
    shared, spec = simulated.shared, script("app", code, terminationMessagePath="/dev/termination-log")
    shared.pod["metadata"]["name"], shared.interface.ip = "app", "10.244.0.2"
    shared.host.runtime = Runtime(disks=folder)
    shared.host.runtime.images.build_environment = os.environ
    image = await shared.host.runtime.images.pull(OWN, print)
    async with pods.made(shared) as pod:
        with suppress(ExitError):
            await RealContainer(replace(simulated, spec=spec, log=lines.append), pod, image).run()
    return lines


def dials(folder):
    """Returns what the container saw of two addresses of this machine, and what arrived at them."""
    code = dialling((ON_LOOPBACK, PORT), (OFF_LOOPBACK, PORT), (f"::ffff:{OFF_LOOPBACK}", PORT))
    code += f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'?', {(OFF_LOOPBACK, PORT)})"
    with socket.create_server(("", PORT)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("", PORT))
        seen, arrived = asyncio.run(output_of(code, folder)), []
        # This one shows that the second address is within the sandbox's own reach.
        socket.create_connection((OFF_LOOPBACK, PORT)).close()
        while select.select([tcp], [], [], 0)[0]:
            arrived.append(tcp.accept()[0].getsockname()[0])
        return {"seen": seen, "arrived": arrived, "datagrams": len(select.select([udp], [], [], 0)[0])}


def without_user_namespaces(folder):
    """Linux gives no further user namespace to a process whose id is not mapped in its own."""
    linux.unshare(linux.USERS)
    try:
        return asyncio.run(output_of("", folder))
    except OSError as error:
        return str(error)


if __name__ == "__main__":
    linux.become(0, 0, linux.NETWORK)
    linux.set_up_loopback(OFF_LOOPBACK)
    scene = {"dials": dials, "without-user-namespaces": without_user_namespaces}[sys.argv[1]]
    print(json.dumps(scene(Path(sys.argv[2]))))
