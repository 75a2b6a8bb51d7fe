"""Manages a node's public address, which is known before its server is made, and outlives it."""

from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.sites.hetzner import state
from tenantry.sites.hetzner.api.client import Row
from tenantry.sites.hetzner.resources.on_site import OnSite


class PrimaryIp(OnSite):
    type_token = state.PRIMARY_IP
    steady = ("hcloud_id", "address")

    location: str

    address: str = str(UNALLOCATED)

    def _body(self) -> Row:
        return {"type": "ipv4", "location": self.location, "auto_delete": False}

    def _kept(self, row: Row, before: Self | None, progress: Progress) -> Row:
        if row["location"]["name"] != self.location:
            raise TenantryError(
                f"The primary IP {self.name} is in {row['location']['name']}, and cannot move to "
                f"{self.location}. Rename or delete it."
            )
        return row

    def _adjust(self, row: Row, progress: Progress) -> None:
        if row["auto_delete"]:
            self.api.put(f"/{self.collection}/{row['id']}", {"auto_delete": False})

    def _as_read(self, row: Row) -> Self:
        drift = [*self.drift, "auto_delete"] if row["auto_delete"] else self.drift
        return self.with_fields(location=row["location"]["name"], drift=drift, **self._outputs(row))

    def _outputs(self, row: Row) -> Row:
        return {"address": row["ip"]}
