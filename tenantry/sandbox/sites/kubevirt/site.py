"""KubeVirt, as the sandbox's process runs it: in the management cluster, which is the host cluster too."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Network
from typing import NoReturn

from aiohttp import web

from tenantry.sandbox import background
from tenantry.sandbox.faults import Fault, Faults
from tenantry.sandbox.kubernetes.client import Client, KubernetesError, is_ready, retry_until_done
from tenantry.sandbox.record import Folder, Options
from tenantry.sandbox.sites.interface import Connection, Service
from tenantry.sandbox.sites.kubevirt import fleet, importer, installation, installed
from tenantry.sandbox.sites.kubevirt.api import front, serving, subresources, webhooks
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.hypervisor import KubeVirtHypervisor
from tenantry.sandbox.sites.kubevirt.launcher import Launcher
from tenantry.sandbox.sites.kubevirt.objects import (
    CONTROLLER,
    DATA_VOLUME,
    NODE,
    SUBRESOURCES,
    VM,
    VMI,
    condition_of,
    holds,
    place_of,
)
from tenantry.sandbox.sites.kubevirt.operators import loop, pod_specs
from tenantry.sandbox.talos import servers
from tenantry.sandbox.talos.machine import Machine

_TASKS = "image", "import", "launch", "hotplug", "webhook"
_PATIENCE_SECONDS = 120
_MADE_BY_USERS = VM, VMI, DATA_VOLUME


class Site:
    admin_token = ""
    _listener: socket.socket
    _cluster: HostCluster

    def __init__(self, folder: Folder, options: Options, subnet: IPv4Network) -> None:
        if not options.management:
            raise SystemExit("KubeVirt runs in the management cluster. Leave out --no-management.")
        self.faults = Faults()
        self._folder = folder
        self._subnet = subnet
        self._hosts = fleet.hosts(subnet)
        self.hypervisor = KubeVirtHypervisor(self.faults, folder.run, self._hosts)

    def services(self, listener: socket.socket) -> Iterator[Service]:
        """The endpoint is served later, since its certificate is from the management cluster's CA."""
        self._listener = listener
        return iter(())

    async def run(self) -> NoReturn:
        await self.hypervisor.run()

    @asynccontextmanager
    async def installed_in(self, management: Machine) -> AsyncIterator[None]:
        authority, admin = management.config.pair("cluster.ca"), servers.admin_login(management)
        network, address = self.hypervisor.network, str(self._subnet[1])
        self._folder.authority.write_text(authority.certificate)
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            client = await enter(Client(replace(admin, pair=authority.issue(CONTROLLER, ["system:masters"]))))
            cluster = self._cluster = HostCluster(client)

            virt_api = web.Application()
            webhooks.add_routes(virt_api, cluster, self.faults)
            subresources.add_routes(virt_api, cluster)
            pair = authority.issue("virt-api", hosts=[installed.VIRT_API_NAME, installed.VIRT_API_HOST])
            network.runtime.in_process[f"{installed.VIRT_API_HOST}:443"] = await enter(
                serving.in_process(virt_api, pair)
            )
            endpoint = await enter(front.application(admin, self.faults, self._folder.request_log))
            await enter(
                serving.on_listener(endpoint, authority.issue("endpoint", hosts=[address]), self._listener)
            )

            hidden = fleet.hidden_addresses(self._subnet)
            launcher = Launcher(cluster, network, self.faults, hidden, self._folder.run / "logs")
            network.cannot_register = lambda own: any(
                map(self.faults.cannot_register, launcher.aliases_of(own))
            )
            self.hypervisor.join_hosts(
                replace(admin, pair=None, token=management.config.at("cluster.token")),
                management.config.kubelet_version,
                {pod_specs.LAUNCHER: launcher.main, pod_specs.IMPORTER: partial(importer.main, self.faults)},
                cluster.network_policies,
            )
            await self._apply(installed.definitions(installation.generated_definitions()))
            await self._apply([*installed.settings(), *installed.virt_api(authority.certificate)])
            await enter(background.running(cluster.follow(), loop.run(cluster, launcher.guests, self.faults)))
            await self._await_readiness()
            yield

    def check(self, fault: Fault) -> None:
        if fault.host and fault.host not in self._hosts:
            raise ValueError(f"There is no host {fault.host}; choose from {', '.join(self._hosts)}.")
        if fault.host and fault.effect == "cut-off":
            raise ValueError("A KubeVirt host can only go down. Leave out --effect.")
        if fault.task and fault.task not in _TASKS:
            raise ValueError(f"There is no task {fault.task}; choose from {', '.join(_TASKS)}.")

    def as_root(self, script: str) -> str:
        raise ValueError("KubeVirt has no host to log in to. Use kubectl with MANAGEMENT_KUBECONFIG.")

    def connects(self, connection: Connection) -> bool:
        """The network plugin drops whatever has a forged source."""
        return connection.source == connection.sender and self.hypervisor.network.runtime.management.connects(
            connection.source, connection.dest, connection.protocol, connection.port
        )

    def save(self) -> Callable[[], Awaitable[None]]:
        if any(map(self._cluster.all, _MADE_BY_USERS)):
            raise ValueError(
                "A checkpoint cannot hold VMs or DataVolumes, because their disks are not copied."
            )
        return self._restore

    async def _restore(self) -> None:
        """Deletes every VM and DataVolume, and puts the settings back. Namespaces stay."""
        cluster = self._cluster
        await self._apply(installed.settings())
        await self._await_readiness()
        while left := [(kind, each) for kind in _MADE_BY_USERS for each in cluster.all(kind)]:
            for kind, each in left:
                with suppress(KubernetesError):
                    await cluster.delete(kind, each)
            await asyncio.sleep(0.2)

    async def _apply(self, objects: Iterable[installed.Installed]) -> None:
        for kind, each in objects:
            path = f"{kind.path(*place_of(each))}?fieldManager=virt-operator&force=true"
            apply = partial(self._cluster.client.request, "PATCH", path, each, "application/apply-patch+yaml")
            await _patiently(apply)

    async def _await_readiness(self) -> None:
        client = self._cluster.client

        async def require_readiness() -> bool:
            for name in self._hosts:
                labels = {"metadata": {"labels": pod_specs.SCHEDULABLE}}
                if not is_ready(await client.patch(NODE.path("", name), labels)):
                    raise KubernetesError(f"the host {name} is not Ready")
            service = await client.get(installed.API_SERVICE.path("", f"v1.{SUBRESOURCES}"))
            if not holds(service, "Available"):
                raise KubernetesError(f"virt-api: {condition_of(service, 'Available').get('message')}")
            if not self._cluster.is_listed:
                raise KubernetesError("the objects cannot be listed")
            return True

        await _patiently(require_readiness)


async def _patiently(attempt: Callable[[], Awaitable[object]]) -> None:
    failures = ["the API server does not answer"]
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await retry_until_done(attempt, failures.append)
    except TimeoutError:
        raise ValueError(f"KubeVirt is not ready: {failures[-1]}") from None
