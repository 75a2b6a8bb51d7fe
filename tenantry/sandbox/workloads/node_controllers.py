"""The two Node controllers of Kubernetes' cloud-provider library, for a cloud that describes its servers."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, Protocol

from tenantry.sandbox.kubernetes.client import CORE, Client, Json, KubernetesError, is_ready, reconcile
from tenantry.sandbox.workloads import cloud_provider
from tenantry.sandbox.workloads.cloud_provider import SHUTDOWN, UNINITIALIZED, has_taint, path_of, set_taints
from tenantry.sandbox.workloads.process import BackOff, SiteError


@dataclass(frozen=True)
class Metadata:
    provider_id: str
    labels: dict[str, str]
    # Each is a type, such as InternalIP, and an address.
    addresses: list[tuple[str, str]]


class Instances(Protocol):
    """What a cloud's own code gives the library. Each call may raise SiteError."""

    async def server_behind(self, node: Json, /) -> Json | None: ...

    async def metadata_of(self, server: Json, /) -> Metadata: ...

    def is_shut_down(self, server: Json, /) -> bool: ...


async def run(
    instances: Instances, flags: Mapping[str, str], log: Callable[[str], None], client: Client
) -> NoReturn:
    await reconcile(client, f"{CORE}/nodes", _Controllers(instances, flags, log, client).sync, log)


class _Controllers:
    def __init__(
        self, instances: Instances, flags: Mapping[str, str], log: Callable[[str], None], client: Client
    ) -> None:
        self._instances = instances
        self._runs = partial(cloud_provider.runs, flags)
        self._log = log
        self._client = client
        self._retries = BackOff()
        self._update_seconds = _seconds_in(flags["node-status-update-frequency"])
        self._updated_at = time.monotonic()

    async def sync(self, nodes: list[Json]) -> None:
        if updates := self._runs("cloud-node") and time.monotonic() - self._updated_at > self._update_seconds:
            self._updated_at = time.monotonic()
        for node in (each for each in nodes if self._retries.is_due(each["metadata"]["uid"])):
            try:
                if self._runs("cloud-node") and has_taint(node, UNINITIALIZED):
                    await self._initialise(node)
                    continue
                if self._runs("cloud-node-lifecycle"):
                    await self._follow_lifecycle(node)
                if updates and (server := await self._instances.server_behind(node)):
                    await self._write_addresses(node, await self._metadata_of(server, node))
            except (SiteError, KubernetesError) as error:
                self._log(f"error syncing '{node['metadata']['name']}': {error}")
                if getattr(error, "status", 0) != 409:
                    self._retries.failed(node["metadata"]["uid"])

    async def _initialise(self, node: Json) -> None:
        if (server := await self._instances.server_behind(node)) is None:
            if self._runs("cloud-node-lifecycle") and not is_ready(node):
                await self._follow_lifecycle(node)
                return
            raise SiteError("failed to get instance metadata: server not found")
        metadata = await self._metadata_of(server, node)
        node = await self._client.get(path_of(node))
        node["spec"].setdefault("providerID", metadata.provider_id)
        node["metadata"]["labels"] |= metadata.labels
        await set_taints(self._client, node, remove=UNINITIALIZED)
        await self._write_addresses(node, metadata)

    async def _metadata_of(self, server: Json, node: Json) -> Metadata:
        metadata = await self._instances.metadata_of(server)
        node_ip = node["metadata"].get("annotations", {}).get("alpha.kubernetes.io/provided-node-ip")
        if node_ip and node_ip not in (address for _, address in metadata.addresses):
            raise SiteError(f"failed to get node address from cloud provider that matches ip: {node_ip}")
        return metadata

    async def _write_addresses(self, node: Json, metadata: Metadata) -> None:
        addresses = metadata.addresses
        if all(kind != "Hostname" for kind, _ in addresses):
            addresses = [*addresses, ("Hostname", node["metadata"]["name"])]
        listed = [{"type": kind, "address": address} for kind, address in addresses]
        await self._client.patch(f"{path_of(node)}/status", {"status": {"addresses": listed}})

    async def _follow_lifecycle(self, node: Json) -> None:
        if is_ready(node):
            if has_taint(node, SHUTDOWN["key"]):
                await set_taints(self._client, node, remove=SHUTDOWN["key"])
        elif (server := await self._instances.server_behind(node)) is None:
            self._log(f"deleting node {node['metadata']['name']}: it is no longer in the cloud provider")
            await self._client.delete(path_of(node))
        elif self._instances.is_shut_down(server) and not has_taint(node, SHUTDOWN["key"]):
            await set_taints(self._client, node, add=SHUTDOWN)


def _seconds_in(duration: str) -> int:
    units = {"h": 3600, "m": 60, "s": 1}
    return sum(int(number) * units[unit] for number, unit in re.findall(r"(\d+)([hms])(?!s)", duration))
