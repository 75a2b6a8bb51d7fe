"""MetalLB's controller: it gives each LoadBalancer Service a free address of a pool. Nothing is announced."""

from ipaddress import IPv4Address

from tenantry.sandbox.kubernetes.client import CORE, Json, reconcile
from tenantry.sandbox.kubernetes.containers import Container
from tenantry.sandbox.workloads import process


async def main(container: Container) -> None:
    pools = (
        f"/apis/metallb.io/v1beta1/namespaces/{container.shared.pod['metadata']['namespace']}/ipaddresspools"
    )

    async def assign(services: list[Json]) -> None:
        given = {each["metadata"]["uid"]: each["status"]["loadBalancer"].get("ingress") for each in services}
        taken = {ingress[0]["ip"] for ingress in given.values() if ingress}
        for service in services:
            where = service["metadata"]
            if service["spec"]["type"] == "LoadBalancer" and not given[where["uid"]]:
                ranges = [
                    each.split("-")
                    for pool in (await client.get(pools))["items"]
                    for each in pool["spec"]["addresses"]
                ]
                numbers = (
                    number
                    for first, last in ranges
                    for number in range(int(IPv4Address(first)), int(IPv4Address(last)) + 1)
                )
                if address := next(
                    (each for each in map(str, map(IPv4Address, numbers)) if each not in taken), None
                ):
                    taken.add(address)
                    status = {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}
                    await client.patch(
                        f"{CORE}/namespaces/{where['namespace']}/services/{where['name']}/status", status
                    )

    async with process.kubernetes(container, "") as client:
        await reconcile(client, f"{CORE}/services", assign, container.log)
