"""Reads and keeps the address of a hosted control plane. Its namespace is the record of what it was given."""

from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from typing import Any, TypeVar

from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.plan.hosted.names import SERVICE, hosting_namespace
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import SitePlan

Plan = TypeVar("Plan", bound=SitePlan)

# Annotations of the namespace: the fingerprint of the tenant's CA, and the address that its workers hold.
CA_ANNOTATION, ADDRESS_ANNOTATION = "tenantry/ca", "tenantry/address"


@dataclass(frozen=True)
class Ingress:
    """What a load balancer has written into a Service's status."""

    addresses: tuple[IPv4Address, ...] = ()
    # Host names and IPv6 addresses, by which no worker can join.
    others: tuple[str, ...] = ()


class EndpointService(PlainObjects):
    def __init__(self, kubeconfig: str, tenant: str) -> None:
        super().__init__(kubeconfig)
        self.namespace = hosting_namespace(tenant)
        self._namespace = _like("Namespace", name=self.namespace)
        self._service = _like("Service", name=SERVICE, namespace=self.namespace)

    def annotations(self) -> dict[str, str] | None:
        """Returns those of the namespace, or None if it does not exist."""
        found = self.get(self._namespace)
        return None if found is None else dict(found["metadata"].get("annotations") or {})

    def recorded_address(self) -> IPv4Address | None:
        return address_in((self.annotations() or {}).get(ADDRESS_ANNOTATION))

    def record(self, address: IPv4Address) -> None:
        self.patch(self._namespace, {"metadata": {"annotations": {ADDRESS_ANNOTATION: str(address)}}})

    def ingress(self) -> Ingress | None:
        """Returns None if there is no such Service."""
        service = self.get(self._service)
        if service is None:
            return None
        entries = service.get("status", {}).get("loadBalancer", {}).get("ingress") or ()
        given = [one_line(each.get("ip") or each.get("hostname") or "") for each in entries]
        return Ingress(
            tuple(filter(None, map(address_in, given))),
            tuple(each for each in given if each and not address_in(each)),
        )

    def ask_for(self, address: IPv4Address) -> None:
        self.patch(self._service, {"spec": {"loadBalancerIP": str(address)}})

    def last_warning(self) -> str:
        """Returns the load balancer's last complaint about the Service, if it has any."""
        selector = f"involvedObject.kind=Service,involvedObject.name={SERVICE},type=Warning"
        events = self.objects("v1", "Event", self.namespace, fieldSelector=selector)
        last = max(events, key=lambda each: each.get("lastTimestamp") or "", default={})
        return one_line(last.get("message", ""))


def address_of(tenant: Tenant[Any]) -> IPv4Address | None:
    """Returns a hosted tenant's address, or None if it has none. It raises if it cannot tell.

    That is the one on record, also while the Service has lost it.
    """
    with EndpointService(hosting_kubeconfig(tenant), tenant.name) as service:
        return service.recorded_address() or next(iter((service.ingress() or Ingress()).addresses), None)


def with_hosted_address(plan: Plan) -> Plan:
    """Puts a hosted tenant's address into the plan that its kind of site made."""
    tenant = plan.cluster.tenant
    address = address_of(tenant) if tenant.is_hosted else None
    return replace(plan, cluster=plan.cluster.with_addresses(address, {})) if address else plan


def _like(kind: str, **metadata: str) -> Json:
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}
