"""Manages the tenant's private network, whose labels are the site's record of the tenant."""

from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.provider.wire import Properties
from tenantry.sites.cloud.plan.marks import BOOTSTRAPPED, SERIAL, Mark
from tenantry.sites.hetzner import state
from tenantry.sites.hetzner.api import leftovers, objects, rows
from tenantry.sites.hetzner.api.client import Row
from tenantry.sites.hetzner.plan.labels import NETWORK_NAME, mark_in
from tenantry.sites.hetzner.resources.on_site import OnSite
from tenantry.sites.state import OutdatedStateError, refuse_outdated_state


class Network(OnSite):
    type_token = state.NETWORK
    advisory = ("bootstrapped",)

    name: str = NETWORK_NAME
    # Also that of its one subnet.
    ip_range: str
    zone: str
    # The `steady_labels` of the `Mark`.
    mark: dict[str, str]
    serial: int
    # What a new network says. Afterwards only the rollout writes that label.
    bootstrapped: bool = False

    def check_change(self, inputs: Properties) -> None:
        """Refuses the token of another project, before the run builds a second cluster there."""
        self.with_fields(endpoint=inputs["endpoint"])._require_the_same_project()

    def delete(self, progress: Progress) -> None:
        if row := self._find():
            leftovers.delete_network(self.api, row, progress)

    @property
    def _subnet(self) -> Row:
        return {"type": "cloud", "network_zone": self.zone, "ip_range": self.ip_range}

    def _body(self) -> Row:
        return {"ip_range": self.ip_range, "subnets": [self._subnet]}

    def _labels(self, row: Row | None) -> dict[str, str]:
        mark = {key: value for key, value in self.mark.items() if value}
        new = {} if row else {BOOTSTRAPPED: str(self.bootstrapped).lower()}
        return {**mark, **super()._labels(row), SERIAL: str(self.serial), **new}

    def _kept(self, row: Row, before: Self | None, progress: Progress) -> Row:
        live = self._as_read(row)
        # A run from another copy of the state may have come between the plan and this write.
        refuse_outdated_state(self.tenant, self.serial, live.serial)
        known = [each._mark for each in (self, before) if each]
        if live.serial == self.serial and live._mark not in known:
            raise OutdatedStateError(self.tenant, f"another run has given the site serial {live.serial}")
        if live.ip_range != self.ip_range or live.zone not in ("", self.zone):
            raise TenantryError(
                f"The network of {self.tenant} is {live.ip_range} in {live.zone}, and cannot become "
                f"{self.ip_range} in {self.zone}. Put `network` and the control plane's location back, or "
                "destroy the tenant first."
            )
        return row

    def _adjust(self, row: Row, progress: Progress) -> None:
        if not row["subnets"]:
            objects.act(self.api, self.collection, row, "add_subnet", **self._subnet)

    def _as_read(self, row: Row) -> Self:
        live, mark = rows.network(row), mark_in(row["labels"])
        return self.with_fields(
            ip_range=str(live.ip_range),
            zone=live.zone,
            mark=dict.fromkeys(self.mark, "") | mark.steady_labels(),
            serial=mark.serial,
        )

    @property
    def _mark(self) -> Mark:
        return mark_in({**self.mark, SERIAL: "0"})
