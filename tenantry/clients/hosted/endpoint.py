"""Reads the address that the management cluster's load balancer has given to a hosted control plane."""

from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from typing import Any, TypeVar

from tenantry.clients.kubernetes.client import hosting_kubeconfig
from tenantry.clients.kubernetes.objects import one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.plan.hosted.names import SERVICE, hosting_namespace
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import SitePlan

Plan = TypeVar("Plan", bound=SitePlan)


@dataclass(frozen=True)
class Ingress:
    """What a load balancer has written into a Service's status."""

    addresses: tuple[IPv4Address, ...] = ()
    # Host names and IPv6 addresses, by which no worker can join.
    others: tuple[str, ...] = ()


class EndpointService(PlainObjects):
    def ingress(self, tenant: str) -> Ingress | None:
        """Returns None if the tenant has no such Service."""
        metadata = {"name": SERVICE, "namespace": hosting_namespace(tenant)}
        service = self.get({"apiVersion": "v1", "kind": "Service", "metadata": metadata})
        if service is None:
            return None
        entries = service.get("status", {}).get("loadBalancer", {}).get("ingress") or ()
        given = [one_line(each.get("ip") or each.get("hostname") or "") for each in entries]
        return Ingress(
            tuple(filter(None, map(address_in, given))),
            tuple(each for each in given if each and not address_in(each)),
        )


def address_of(tenant: Tenant[Any]) -> IPv4Address | None:
    """Returns a hosted tenant's present address, or None if it has none. It raises if it cannot tell."""
    with EndpointService(hosting_kubeconfig(tenant)) as management:
        ingress = management.ingress(tenant.name)
    return ingress.addresses[0] if ingress and ingress.addresses else None


def with_hosted_address(plan: Plan) -> Plan:
    """Puts a hosted tenant's present address into the plan that its kind of site made."""
    tenant = plan.cluster.tenant
    address = address_of(tenant) if tenant.is_hosted else None
    return replace(plan, cluster=plan.cluster.with_addresses(address, {})) if address else plan
