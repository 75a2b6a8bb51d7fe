"""Starts the autoscaler from its flags, its config file and its kubeconfig."""

import asyncio
import time
from contextlib import closing
from typing import NoReturn

import yaml
from yarl import URL

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Client, KubernetesError
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.workloads import process
from tenantry.sandbox.workloads.autoscaler.cluster import Cluster
from tenantry.sandbox.workloads.autoscaler.loop import Autoscaler
from tenantry.sandbox.workloads.autoscaler.options import Options
from tenantry.sandbox.workloads.autoscaler.provider import Provider, ProviderError

_HEALTH_PORT = 8085
_TLS_FILES = ("cacert", "key", "cert")


async def run(container: Container) -> None:
    options = Options.of(container)
    server, files = _config(container, options.flags["cloud-config"])
    async with process.kubernetes(container, options.flags["kubeconfig"]) as client:
        with container.serving(_HEALTH_PORT, "HTTP"):
            await process.lead(
                client,
                "kube-system",
                "cluster-autoscaler",
                lambda: _work(container, options, client, server, files),
                container.log,
            )


def _config(container: Container, path: str) -> tuple[URL, dict[str, str]]:
    if not path:
        raise ExitError("No config file provided, please specify it via the --cloud-config flag", 255)
    try:
        config = yaml.safe_load(container.read(path))
        host, _, port = config["address"].rpartition(":")
        server = URL.build(scheme="https", host=host, port=int(port))
        return server, {name: container.read(config[name]) for name in _TLS_FILES}
    except (yaml.YAMLError, LookupError, TypeError, ValueError) as error:
        raise ExitError(f"Could not create gRPC client: {error!r}", 255) from None


async def _work(
    container: Container, options: Options, client: Client, server: URL, files: dict[str, str]
) -> NoReturn:
    cluster, pause = Cluster(client, container.log), options.seconds("scan-interval")
    async with cluster.watching(options.minor):
        address = await _route(container, server, pause)
        with closing(Provider(address, server.port or 0, server.host or "", **files)) as provider:
            autoscaler = Autoscaler(provider, cluster, options, container.log)
            try:
                while True:
                    try:
                        await autoscaler.run_once(time.time())
                    except (KubernetesError, ProviderError) as error:
                        container.log(f"Failed to run the main loop: {error}")
                    await asyncio.sleep(pause)
            finally:
                await background.stop(*(task for task, _, _ in autoscaler.scale_down.removals.values()))


async def _route(container: Container, server: URL, pause: float) -> str:
    """Waits until the pod can dial the server. gRPC connects lazily, so the program does not end."""
    while True:
        try:
            return await container.route_to(server)
        except (ConnectionError, KubernetesError) as error:
            container.log(
                f"Failed to refresh cloud provider config: rpc error: code = Unavailable desc = {error}"
            )
        await asyncio.sleep(pause)
