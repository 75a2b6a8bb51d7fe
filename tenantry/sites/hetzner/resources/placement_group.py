"""Manages a group whose servers Hetzner keeps on different hosts."""

from tenantry.sites.hetzner import state
from tenantry.sites.hetzner.api.client import Row
from tenantry.sites.hetzner.resources.on_site import OnSite


class PlacementGroup(OnSite):
    type_token = state.PLACEMENT_GROUP

    def _body(self) -> Row:
        return {"type": "spread"}
