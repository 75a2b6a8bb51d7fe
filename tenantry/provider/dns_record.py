"""Keeps one name of a tenant's in one of the operator's zones."""

import os
from typing import Any, Self

from tenantry.clients.waiting import Progress
from tenantry.dns import zone_at
from tenantry.dns.zone import Zone
from tenantry.fleet.errors import InputError
from tenantry.provider.resource import Resource


class DnsRecord(Resource):
    type_token = "tenantry:dns:DnsRecord"

    name: str
    address: str
    ttl: int
    owner: str
    # As `DnsZone.connection` gives it.
    zone: dict[str, Any]

    @property
    def identifier(self) -> str:
        return self.name

    def create(self, progress: Progress) -> Self:
        # In a restore a listener may have no address yet. Its name is left as it is until the next run.
        if self.address:
            self._zone().point(self.name, self.address, self.ttl, self.owner)
        return self

    def read(self) -> Self | None:
        if not (own := self._zone().own_entries(self.name, self.owner)):
            return None
        return self.with_fields(address=", ".join(each.value for each in own), ttl=own[0].ttl)

    def delete(self, progress: Progress) -> None:
        self._zone().remove(self.name, self.owner)

    def _zone(self) -> Zone:
        variable, domain = self.zone["variable"], self.zone["domain"]
        if not (credential := os.environ.get(variable)):
            raise InputError(
                f"The credential of DNS zone {domain} is not in the variable {variable}. Set it there or, if "
                'fleet.yaml names a file, see that it exists. Plain Pulumi needs: eval "$(tenantry env)"'
            )
        return zone_at(self.zone, credential)
