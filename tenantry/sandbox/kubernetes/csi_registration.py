"""The kubelet's half of registering a CSI node plugin: it follows the registrar's pointer to the plugin."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from tenantry.sandbox.kubernetes.client import CORE, STORAGE, Client, retry_until_done
from tenantry.sandbox.kubernetes.host import Host

_REGISTRY = "/var/lib/kubelet/plugins_registry/"


async def run(client: Client, host: Host, log: Callable[[str], None]) -> NoReturn:
    while True:
        for path in [target for socket, target in host.sockets.items() if socket.startswith(_REGISTRY)]:
            if (plugin := host.sockets.get(path)) and host.drivers.get(plugin.name) is not plugin:
                await retry_until_done(partial(_register, client, host.name, plugin), log)
                host.drivers[plugin.name] = plugin
        await asyncio.sleep(0.5)


async def _register(client: Client, name: str, plugin: Any) -> bool:
    node = await client.patch(f"{CORE}/nodes/{name}", {"metadata": {"labels": plugin.topology}})
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    driver = {"name": plugin.name, "nodeID": plugin.node_id, "topologyKeys": list(plugin.topology)}
    record = {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": {"drivers": [driver]}}
    if await client.create(f"{STORAGE}/csinodes", record) is None:
        await client.patch(f"{STORAGE}/csinodes/{name}", record)
    return True
