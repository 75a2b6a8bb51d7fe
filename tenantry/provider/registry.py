"""Finds the class of one of our own resources by its Pulumi type."""

from tenantry.fleet.errors import TenantryError
from tenantry.provider import hosted, talos
from tenantry.provider.dns_record import DnsRecord
from tenantry.provider.resource import Resource
from tenantry.sites import kind_declaring


def type_of(urn: str) -> str:
    return urn.split("::")[2].rpartition("$")[2]


def resource_class(token: str) -> type[Resource]:
    kind = kind_declaring(token)
    general = [DnsRecord, *(getattr(each, name) for each in (talos, hosted) for name in each.__all__)]
    classes = kind.provider_resources() if kind else general
    if found := next((each for each in classes if each.type_token == token), None):
        return found
    raise TenantryError(f"This stack has a {token}, which only a newer Tenantry knows. Upgrade this one.")
