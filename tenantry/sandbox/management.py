"""The sandbox's management cluster: one static machine that was configured and bootstrapped by hand."""

import json
from ipaddress import IPv4Network
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes import provisioner
from tenantry.sandbox.kubernetes.client import CORE, STORAGE, Client, retry_until_done
from tenantry.sandbox.network import load_balancer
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
    config, runtime = MachineConfig(text), machine.network.runtime
    machine.store(config)
    runtime.pod_networks[config.at("cluster.id")] = runtime.management
    runtime.management.services.api_server = machine.address, servers.API_PORT
    (machine.ephemeral / "etcd").mkdir(parents=True)


async def kubeconfig_when_ready(machine: Machine) -> str:
    await background.until(lambda: machine.is_configured and machine.network.api_servers[machine.cluster])
    async with Client(servers.admin_login(machine)) as client:
        await retry_until_done(lambda: client.find(f"{CORE}/nodes/{machine.hostname}"), background.log.info)
        default_class = f"{STORAGE}/storageclasses", provisioner.DEFAULT_CLASS
        await retry_until_done(lambda: client.create(*default_class), background.log.info)
    return client.login.as_kubeconfig("management")


async def run_add_ons(machine: Machine, subnet: IPv4Network) -> NoReturn:
    """Runs what an operator would have installed: a network plugin, a load balancer and a provisioner."""
    runtime, log = machine.network.runtime, background.log.info
    network = runtime.management
    balancer = load_balancer.LoadBalancer(network, load_balancer.addresses_in(subnet), log)
    async with (
        Client(servers.admin_login(machine)) as client,
        background.running(
            network.follow_services(client, log),
            network.follow_policies(client, log),
            provisioner.run(client, runtime.volume_folder, log),
        ),
    ):
        await balancer.run(client)
