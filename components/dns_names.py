"""Gives a tenant's API and listeners their names in the operator's zones."""

from collections.abc import Mapping

import pulumi

from tenantry.components.addresses import AddressedPlan, once_given
from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent, Component
from tenantry.components.own_resource import OwnResource
from tenantry.fleet.plan.dns_names import names_of, owner_mark
from tenantry.provider.dns_record import DnsRecord


def declare(
    plan: AddressedPlan,
    listeners: Mapping[str, pulumi.Output[str]],
    ca_fingerprint: pulumi.Output[str],
    guards: DependsOn,
    parent: Component,
) -> None:
    tenant = plan.observed.tenant
    if not tenant.dns_zones:
        return
    group = ChildComponent("tenantry:index:DnsNames", "dns", parent)
    api = plan.apply(lambda cluster: once_given(cluster.api_address))
    for each in names_of(tenant):
        zone = tenant.dns_zones[each.zone]
        OwnResource(
            DnsRecord,
            each.name,
            group,
            guards,
            name=each.name,
            address=listeners[each.listener] if each.listener else api,
            ttl=zone.ttl,
            owner=ca_fingerprint.apply(lambda ca: owner_mark(tenant.name, ca)),
            zone=zone.connection(each.zone),
        )
    group.register_outputs({})
