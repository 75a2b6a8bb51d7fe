"""Runs the hosts: Nodes of the management cluster that take only the pods of KubeVirt and CDI."""

import uuid
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from tenantry.sandbox.faults import Faults
from tenantry.sandbox.hypervisor import Hypervisor, Powered
from tenantry.sandbox.kubernetes.client import Json, Login
from tenantry.sandbox.kubernetes.containers import Programs
from tenantry.sandbox.kubernetes.host import Hardware, Host
from tenantry.sandbox.kubernetes.kubelet import Kubelet, Settings
from tenantry.sandbox.sites.kubevirt.operators.pod_specs import HOST_TAINT

# Takes a namespace.
PolicyReader = Callable[[str], Awaitable[list[Json]]]

_CPUS = 64
_MEMORY = 256 * 2**30


class KubeVirtHypervisor(Hypervisor):
    def __init__(self, faults: Faults, folder: Path, hosts: Mapping[str, str]) -> None:
        """`hosts` has the address of each, by its name."""
        super().__init__(faults, folder)
        self._hosts = hosts
        self._kubelet: tuple[Settings, Programs, PolicyReader] | None = None

    def join_hosts(self, bootstrap: Login, version: str, programs: Programs, policies: PolicyReader) -> None:
        settings = Settings(bootstrap, version, "Linux", {}, [HOST_TAINT], has_network_plugin=True)
        self._kubelet = settings, programs, policies

    def _powered_guests(self) -> Powered:
        """The guests are in the hosts' pods."""
        if self._kubelet is None:
            return {}
        up = (name for name in self._hosts if not self._faults.is_down(name))
        return {name: partial(self._run_host, name, *self._kubelet) for name in up}

    def _discard_disks(self) -> None:
        """A disk is a claim's folder, and goes with it."""

    def _connects(self, source: str, dest: str, protocol: str, port: int) -> bool:
        return self.network.runtime.management.connects(source, dest, protocol, port)

    async def _run_host(
        self, name: str, settings: Settings, programs: Programs, policies: PolicyReader
    ) -> NoReturn:
        address, runtime = self._hosts[name], self.network.runtime
        identity = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
        host = self.network.kubelets[address] = Host(
            name,
            Hardware(address, identity, "", _CPUS, _MEMORY, set, self._connects),
            str(uuid.uuid4()),
            self._folder / "logs" / name,
            policies,
            node_ip=address,
            has_pod_network=lambda: True,
            runtime=runtime,
            pod_network=runtime.management,
        )
        try:
            await Kubelet(host, programs).run(settings)
        finally:
            del self.network.kubelets[address]
