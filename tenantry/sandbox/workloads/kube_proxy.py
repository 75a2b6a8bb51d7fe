"""A tenant's kube-proxy: it reads where Services lead, with its own pod's rights."""

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Client
from tenantry.sandbox.kubernetes.containers import Container
from tenantry.sandbox.workloads import process


async def main(container: Container) -> None:
    host = container.shared.host

    def is_needed() -> bool:
        """Only a real container dials a Service, and the management cluster's are always followed."""
        has_real_pods = any(each.shared.interface.new_socket for each in host.pods.values())
        return has_real_pods and host.pod_network is not host.runtime.management

    while True:
        await background.until(is_needed, pause=1)
        async with (
            Client(process.login(container, "")) as client,
            background.running(host.pod_network.follow_services(client, container.log)),
        ):
            await background.until(lambda: not is_needed(), pause=1)
