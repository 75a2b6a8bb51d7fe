"""What a cluster's Services and EndpointSlices say: where an address leads, and what a name stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from tenantry.sandbox.kubernetes.client import Json

DOMAIN = "cluster.local"


def external_address(service: Json) -> str:
    ingress = service["status"].get("loadBalancer", {}).get("ingress")
    return ingress[0].get("ip", "") if ingress else ""


def admits(service: Json, client: str) -> bool:
    ranges = service["spec"].get("loadBalancerSourceRanges")
    return not ranges or any(ip_address(client) in ip_network(each.strip(), False) for each in ranges)


@dataclass
class Services:
    all: list[Json] = field(default_factory=list)
    slices: list[Json] = field(default_factory=list)
    # Where default/kubernetes leads if its servers are on loopback, and so can publish no endpoints.
    api_server: tuple[str, int] | None = None

    def at(self, address: str) -> Json | None:
        return next(
            (s for s in self.all if address in (s["spec"].get("clusterIP"), external_address(s))), None
        )

    def named(self, namespace: str, name: str) -> Json | None:
        return next((each for each in self.all if _key(each) == (namespace, name)), None)

    def backends(self, service: Json, port: int, protocol: str = "TCP") -> list[tuple[str, int]]:
        """Returns the ready endpoints. Without any, kube-proxy uses those that still serve as they end."""
        if self.api_server and _key(service) == ("default", "kubernetes"):
            return [self.api_server] if port == service["spec"]["ports"][0]["port"] else []
        ports = service["spec"].get("ports", ())
        names = [
            each.get("name", "") for each in ports if (each["port"], each["protocol"]) == (port, protocol)
        ]

        def having(condition: str) -> list[tuple[str, int]]:
            return [
                (endpoint["addresses"][0], target["port"])
                for endpoint, targets in self._endpoints(service, condition)
                for target in targets
                if target.get("name", "") in names
            ]

        return having("ready") or having("serving")

    def resolve(self, name: str) -> list[str]:
        """Returns the addresses of `[HOST.]SERVICE.NAMESPACE.svc.cluster.local`."""
        *host, service_name, namespace = ["", *name.removesuffix(f".svc.{DOMAIN}").split(".")]
        service = self.named(namespace, service_name) if name.endswith(f".svc.{DOMAIN}") else None
        if service is None:
            return []
        if not host[1:] and (address := service["spec"].get("clusterIP", "None")) != "None":
            return [address]
        ready = (endpoint for endpoint, _ in self._endpoints(service, "ready"))
        return [each["addresses"][0] for each in ready if host[1:] in ([], [each.get("hostname")])]

    def _endpoints(self, service: Json, condition: str) -> Iterator[tuple[Json, list[Json]]]:
        for each in self.slices:
            owner = each["metadata"].get("labels", {}).get("kubernetes.io/service-name")
            if (each["metadata"]["namespace"], owner) == _key(service):
                for endpoint in each.get("endpoints") or ():
                    if endpoint.get("conditions", {}).get(condition, True):
                        yield endpoint, each.get("ports") or []


def _key(item: Json) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]
