"""The Hetzner cloud controller manager, v1.35.0: its two Node controllers."""

import time
from functools import partial

from tenantry.sandbox.kubernetes.client import CORE, Client, Json, KubernetesError, is_ready, reconcile
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.sites.hetzner.controllers.hcloud_client import (
    Hcloud,
    HcloudError,
    from_metadata,
    is_enabled,
)
from tenantry.sandbox.workloads import cloud_provider, process
from tenantry.sandbox.workloads.cloud_provider import SHUTDOWN, UNINITIALIZED, has_taint, path_of, set_taints

_FLAGS = {
    **cloud_provider.FLAGS,
    "allow-untagged-cloud": "false",
    "webhook-secure-port": "10260",
    "node-monitor-period": "5s",
}
_CACHE_SECONDS = 10
# The zone label keeps the names of the datacenters that the API no longer has.
_ZONES = {
    "nbg1": "nbg1-dc3",
    "hel1": "hel1-dc2",
    "fsn1": "fsn1-dc14",
    "ash": "ash-dc1",
    "hil": "hil-dc1",
    "sin": "sin-dc1",
}


async def main(container: Container) -> None:
    flags = process.flags(container, _FLAGS)
    hcloud = Hcloud(container)
    try:
        network = await _network_of(container, hcloud)
        await hcloud.call("GET", "/locations")
    except HcloudError as error:
        raise ExitError(f"Cloud provider could not be initialized: {error}", 255) from None
    if flags["allow-untagged-cloud"] != "true":
        raise ExitError("no ClusterID found; set --allow-untagged-cloud", 255)
    if (
        network
        and cloud_provider.runs(flags, "route")
        and is_enabled(container, "HCLOUD_NETWORK_ROUTES_ENABLED", default=True)
    ):
        raise ExitError("the route controller is not simulated")

    async def work(client: Client) -> None:
        controller = _Controller(container, client, hcloud, network, flags)
        await reconcile(client, f"{CORE}/nodes", controller.sync, container.log)

    await cloud_provider.run(container, flags, work)


async def _network_of(container: Container, hcloud: Hcloud) -> int | None:
    if not (name := container.environment.get("HCLOUD_NETWORK")):
        return None
    network = await hcloud.by_id("network", name) or await hcloud.by_name("network", name)
    if network is None:
        raise HcloudError(f"Network {name} not found")
    if not is_enabled(container, "HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", default=False):
        try:
            own_server = int(from_metadata(container, "instance-id"))
        except HcloudError as error:
            raise HcloudError(f"checking if server is in Network not possible: {error}") from None
        if own_server not in network["servers"]:
            raise HcloudError(f"This node is not attached to Network {name}")
    return int(network["id"])


class _Controller:
    def __init__(
        self, container: Container, client: Client, hcloud: Hcloud, network: int | None, flags: dict[str, str]
    ) -> None:
        self._log = container.log
        self._client = client
        self._hcloud = hcloud
        self._network = network
        self._runs = partial(cloud_provider.runs, flags)
        self._retries = process.BackOff()
        self._servers: list[Json] = []
        self._listed_at = 0.0

    async def sync(self, nodes: list[Json]) -> None:
        for node in (each for each in nodes if self._retries.is_due(each["metadata"]["uid"])):
            try:
                if self._runs("cloud-node") and has_taint(node, UNINITIALIZED):
                    await self._initialise(node)
                elif self._runs("cloud-node-lifecycle"):
                    await self._follow_lifecycle(node)
            except (HcloudError, KubernetesError) as error:
                self._log(f"error syncing '{node['metadata']['name']}': {error}")
                if getattr(error, "status", 0) != 409:
                    self._retries.failed(node["metadata"]["uid"])

    async def _server_behind(self, node: Json) -> Json | None:
        """Looks in a list of all servers, which is read again when it is old or lacks the server."""
        provider_id = node["spec"].get("providerID", "")
        if provider_id and not provider_id.startswith("hcloud://"):
            raise HcloudError(f"failed to convert provider id to server id: {provider_id}")

        def find() -> Json | None:
            key, wanted = (
                ("id", provider_id.removeprefix("hcloud://"))
                if provider_id
                else ("name", node["metadata"]["name"])
            )
            return next((each for each in self._servers if str(each[key]) == wanted), None)

        if time.monotonic() - self._listed_at > _CACHE_SECONDS or not find():
            self._servers, self._listed_at = await self._hcloud.all("server"), time.monotonic()
        return find()

    async def _initialise(self, node: Json) -> None:
        if (server := await self._server_behind(node)) is None:
            if self._runs("cloud-node-lifecycle") and not is_ready(node):
                await self._follow_lifecycle(node)
                return
            raise HcloudError("failed to get instance metadata: server not found")
        addresses = self._addresses_of(server)
        node_ip = node["metadata"].get("annotations", {}).get("alpha.kubernetes.io/provided-node-ip")
        if node_ip and node_ip not in addresses.values():
            raise HcloudError(f"failed to get node address from cloud provider that matches ip: {node_ip}")
        node, location = await self._client.get(path_of(node)), server["location"]["name"]
        node["spec"].setdefault("providerID", f"hcloud://{server['id']}")
        node["metadata"]["labels"] |= {
            "topology.kubernetes.io/region": location,
            "topology.kubernetes.io/zone": _ZONES.get(location, location),
            "node.kubernetes.io/instance-type": server["server_type"]["name"],
            "instance.hetzner.cloud/provided-by": "cloud",
        }
        await set_taints(self._client, node, remove=UNINITIALIZED)
        listed = [{"type": kind, "address": address} for kind, address in addresses.items()]
        await self._client.patch(f"{path_of(node)}/status", {"status": {"addresses": listed}})

    def _addresses_of(self, server: Json) -> dict[str, str]:
        public = server["public_net"]["ipv4"]
        private = [each["ip"] for each in server["private_net"] if each["network"] == self._network]
        return {
            **({"InternalIP": private[0]} if private else {}),
            "Hostname": server["name"],
            **({"ExternalIP": public["ip"]} if public else {}),
        }

    async def _follow_lifecycle(self, node: Json) -> None:
        if is_ready(node):
            if has_taint(node, SHUTDOWN["key"]):
                await set_taints(self._client, node, remove=SHUTDOWN["key"])
        elif (server := await self._server_behind(node)) is None:
            self._log(f"deleting node {node['metadata']['name']}: it is no longer in the cloud provider")
            await self._client.delete(path_of(node))
        elif server["status"] == "off" and not has_taint(node, SHUTDOWN["key"]):
            await set_taints(self._client, node, add=SHUTDOWN)
