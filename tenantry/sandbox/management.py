"""The sandbox's management cluster: one static machine that was configured and bootstrapped by hand."""

import json

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, Client, retry_until_done
from tenantry.sandbox.talos import servers
from tenantry.sandbox.talos.config import MachineConfig
from tenantry.sandbox.talos.machine import Machine


async def install(machine: Machine) -> None:
    patch = json.dumps({"cluster": {"allowSchedulingOnControlPlanes": True}})
    made, text = await background.run_command(
        *("talosctl", "gen", "config", "management", f"https://{machine.address}:{servers.API_PORT}"),
        *(
            "--kubernetes-version=1.34.3",
            "--output-types=controlplane",
            "--output=-",
            "--config-patch",
            patch,
        ),
        *("--with-docs=false", "--with-examples=false"),
    )
    if not made:
        raise OSError(f"talosctl made no config for the management cluster: {text}")
    machine.store(MachineConfig(text))
    (machine.ephemeral / "etcd").mkdir(parents=True)


async def kubeconfig_when_ready(machine: Machine) -> str:
    await background.until(lambda: machine.is_configured and machine.network.api_servers[machine.cluster])
    async with Client(servers.admin_login(machine)) as client:
        await retry_until_done(lambda: client.find(f"{CORE}/nodes/{machine.hostname}"), background.log.info)
    return client.login.as_kubeconfig("management")
