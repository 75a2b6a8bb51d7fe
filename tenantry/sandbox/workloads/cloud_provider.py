"""What every cloud controller manager has from Kubernetes' cloud-provider library."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, Client, Json, KubernetesError
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.workloads import process

FLAGS = {
    "cloud-provider": "",
    "cloud-config": "",
    "kubeconfig": "",
    "controllers": "*",
    "leader-elect": "true",
    # These three are only accepted: a simulated lease is always short, so that a new leader comes soon.
    "leader-elect-lease-duration": "15s",
    "leader-elect-renew-deadline": "10s",
    "leader-elect-retry-period": "2s",
    "leader-elect-resource-lock": "leases",
    "leader-elect-resource-namespace": "kube-system",
    "leader-elect-resource-name": "cloud-controller-manager",
    "node-status-update-frequency": "5m",
    "secure-port": "10258",
    "authentication-kubeconfig": "",
    "authorization-kubeconfig": "",
    "authorization-always-allow-paths": "/healthz,/readyz,/livez",
    "profiling": "true",
}
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
SHUTDOWN = {"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"}


async def run(
    container: Container, flags: Mapping[str, str], work: Callable[[Client], background.Work]
) -> None:
    """Serves the health checks, and does the work while it leads."""
    async with process.kubernetes(container, flags["kubeconfig"]) as client:
        with ExitStack() as ports:
            if flags["secure-port"] != "0":
                await _load_delegated_authentication(container, flags["authentication-kubeconfig"])
                ports.enter_context(container.serving(int(flags["secure-port"]), "HTTPS"))
            if flags["leader-elect"] == "true":
                lease = flags["leader-elect-resource-namespace"], flags["leader-elect-resource-name"]
                await process.lead(client, *lease, partial(work, client), container.log)
            await work(client)


def runs(flags: Mapping[str, str], controller: str) -> bool:
    return not {"*", controller}.isdisjoint(flags["controllers"].split(","))


def path_of(node: Json) -> str:
    return f"{CORE}/nodes/{node['metadata']['name']}"


def has_taint(node: Json, key: str) -> bool:
    return any(taint["key"] == key for taint in node["spec"].get("taints", ()))


async def set_taints(client: Client, node: Json, *, add: Json | None = None, remove: str = "") -> None:
    """Writes the whole Node, with its taints changed."""
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != remove]
    spec = {**node["spec"], "taints": [*taints, add] if add else taints}
    await client.request("PUT", path_of(node), {**node, "spec": spec})


async def _load_delegated_authentication(container: Container, kubeconfig: str) -> None:
    if not kubeconfig:
        return
    async with process.kubernetes(container, kubeconfig) as client:
        try:
            await client.find(f"{CORE}/namespaces/kube-system/configmaps/extension-apiserver-authentication")
        except KubernetesError as error:
            raise ExitError(
                f"unable to load configmap based request-header-client-ca-file: {error}"
            ) from None
