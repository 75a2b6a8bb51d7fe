"""Finds the resources in a state whose objects were deleted by hand, so that a run makes them again."""

from collections.abc import Sequence

from tenantry.sites.hetzner import state
from tenantry.sites.hetzner.api.client import connect
from tenantry.sites.hetzner.plan.model import HetznerPlan, HetznerTenant
from tenantry.sites.state import StateRepairs, StoredResource


def repairs_for(
    tenant: HetznerTenant, plan: HetznerPlan | None, resources: Sequence[StoredResource]
) -> StateRepairs:
    """Has those read again. Otherwise Pulumi would hand a new server an address that no longer exists."""
    if plan is None:
        return StateRepairs()  # each delete succeeds if its object is gone
    api = connect(tenant)
    stored = [(state.COLLECTIONS[each.type], each) for each in resources if each.type in state.COLLECTIONS]
    # The plan itself replaces a server that is gone.
    collections = sorted({collection for collection, _ in stored} - {"servers"})
    live = {collection: {row["id"] for row in api.list(collection)} for collection in collections}
    gone = {
        each.urn: collection
        for collection, each in stored
        if collection in live and each.outputs.get("hcloud_id") not in live[collection]
    }
    if {"networks", "primary_ips"} & {*gone.values()}:
        # They must be given the new one.
        gone |= {each.urn: kind for kind, each in stored if kind in ("servers", "load_balancers")}
    return StateRepairs(refresh=[*gone])
