"""Gives a cloud's firewall and controllers the address of a hosted control plane."""

import pulumi

from tenantry.components.addresses import AddressedPlan
from tenantry.components.site import SiteComponentsArgs
from tenantry.fleet.plan.cluster import ClusterPlan


def hosted_address(plan: ClusterPlan, args: SiteComponentsArgs) -> pulumi.Input[str]:
    """A run that writes nothing gets the address that was observed, or the placeholder."""
    return AddressedPlan(plan, None, args.hosted_address).apply(lambda each: str(each.api_address))
