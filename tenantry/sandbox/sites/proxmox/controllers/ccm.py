"""The Proxmox cloud controller manager, v0.13.1."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, Client, Json, KubernetesError, is_ready, reconcile
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.sites.proxmox.controllers.proxmox_client import Guest, Proxmox, ProxmoxError
from tenantry.sandbox.workloads import cloud_provider, process
from tenantry.sandbox.workloads.cloud_provider import SHUTDOWN, UNINITIALIZED, has_taint, path_of, set_taints

_FLAGS = {**cloud_provider.FLAGS, "cloud-provider": "proxmox"}
# It looks at every Node when it starts, and then this often.
_STATUS_SECONDS = 300


async def main(container: Container) -> None:
    flags = process.flags(container, _FLAGS)
    if flags["cloud-provider"] != "proxmox":
        raise ExitError(f"unknown cloud provider {flags['cloud-provider']!r}")
    proxmox = Proxmox(container, flags["cloud-config"])
    enabled, retries = flags["controllers"].split(","), process.BackOff()
    await cloud_provider.run(
        container, flags, lambda client: _Controller(container, client, proxmox, enabled, retries).run()
    )


@dataclass(frozen=True)
class _Controller:
    container: Container
    client: Client
    proxmox: Proxmox
    enabled: list[str]
    retries: process.BackOff

    async def run(self) -> None:
        async with background.running(self._check_connection(), self._keep_labels()):
            await reconcile(self.client, f"{CORE}/nodes", self._sync, self.container.log)

    async def _keep_labels(self) -> None:
        """Follows a VM that migrates: in its own zone label, and if it is told to, in the standard one."""
        domains = ["topology.proxmox.sinextra.dev"]
        domains += ["topology.kubernetes.io"] if self.proxmox.features.get("force_update_labels") else []
        while self._runs("cloud-node"):
            with suppress(KubernetesError):
                for node in (await self.client.get(f"{CORE}/nodes"))["items"]:
                    with suppress(ProxmoxError, KubernetesError):
                        await self._relabel(node, domains)
            await asyncio.sleep(_STATUS_SECONDS)

    async def _relabel(self, node: Json, domains: list[str]) -> None:
        is_initialised = node["spec"].get("providerID", "").startswith("proxmox://")
        if is_initialised and (guest := await self._guest(node)):
            zones = {f"{domain}/zone": guest.host for domain in domains}
            if not zones.items() <= node["metadata"]["labels"].items():
                await self.client.patch(path_of(node), {"metadata": {"labels": zones}})

    async def _check_connection(self) -> None:
        """Only logs a failure to reach Proxmox, so a wrong token leaves a pod that looks healthy."""
        try:
            await self.proxmox.call("GET", "/version")
        except ProxmoxError as error:
            self.container.log(f"failed to check proxmox cluster: {error}")

    async def _sync(self, nodes: list[Json]) -> None:
        for node in nodes:
            name, provider_id = node["metadata"]["name"], node["spec"].get("providerID", "")
            if not (provider_id == "" or provider_id.startswith("proxmox://")) or not self.retries.is_due(
                name
            ):
                continue
            try:
                if self._runs("cloud-node") and has_taint(node, UNINITIALIZED):
                    await self._initialise(node)
                elif self._runs("cloud-node-lifecycle") and provider_id:
                    await self._follow_lifecycle(node)
            except (ProxmoxError, KubernetesError) as error:
                self.container.log(f"error syncing '{name}': {error}")
                if getattr(error, "status", 0) != 409:
                    self.retries.failed(name)

    def _runs(self, controller: str) -> bool:
        return "*" in self.enabled or controller in self.enabled

    async def _guest(self, node: Json) -> Guest | None:
        guest = await self.proxmox.guest_behind(node)
        return guest if guest and guest.is_behind(node) else None

    async def _initialise(self, node: Json) -> None:
        guest = await self._guest(node)
        if guest is None and "alpha.kubernetes.io/provided-node-ip" in node["metadata"].get(
            "annotations", {}
        ):
            raise ProxmoxError("failed to get node address from cloud provider that matches ip")
        if guest:
            await self._ask_for_ha_groups()
            self._describe(node := await self.client.get(path_of(node)), guest)
        await set_taints(self.client, node, remove=UNINITIALIZED)

    async def _ask_for_ha_groups(self) -> None:
        try:
            await self.proxmox.call("GET", "/cluster/ha/groups")
        except ProxmoxError as error:
            if self.proxmox.features.get("ha_group"):
                raise
            self.container.log(f"failed to get HA groups: {error}")

    def _describe(self, node: Json, guest: Guest) -> None:
        region, metadata = self.proxmox.region, node["metadata"]
        for domain in ("topology.kubernetes.io", "topology.proxmox.sinextra.dev"):
            metadata["labels"] |= {f"{domain}/region": region, f"{domain}/zone": guest.host}
        size = f"{guest.status['cpus']}VCPU-{guest.status['maxmem'] // 2**30}GB"
        metadata["labels"]["node.kubernetes.io/instance-type"] = guest.smbios.get("sku", size)
        if self.proxmox.features.get("provider") == "capmox":
            node["spec"].setdefault("providerID", f"proxmox://{guest.smbios['uuid']}")
            metadata.setdefault("annotations", {})["proxmox.sinextra.dev/instance-id"] = str(guest.vmid)
        node["spec"].setdefault("providerID", f"proxmox://{region}/{guest.vmid}")

    async def _follow_lifecycle(self, node: Json) -> None:
        if is_ready(node):
            if has_taint(node, SHUTDOWN["key"]):
                await set_taints(self.client, node, remove=SHUTDOWN["key"])
        elif (guest := await self._guest(node)) is None:
            self.container.log(
                f"deleting node {node['metadata']['name']}: it is no longer in the cloud provider"
            )
            await self.client.delete(path_of(node))
        elif guest.status["status"] == "stopped" and not has_taint(node, SHUTDOWN["key"]):
            await set_taints(self.client, node, add=SHUTDOWN)
