"""Manages the firewall on the public interface of every server that has the tenant's label."""

from dataclasses import asdict
from typing import Literal, Self

from tenantry.clients.waiting import Progress
from tenantry.provider.resource import Part
from tenantry.sites.hetzner import state
from tenantry.sites.hetzner.api import objects, rows
from tenantry.sites.hetzner.api.client import Row
from tenantry.sites.hetzner.plan.labels import tenant_selector
from tenantry.sites.hetzner.resources.on_site import OnSite


class Rule(Part):
    """As `snapshot.Rule`."""

    direction: Literal["in", "out"]
    protocol: str
    port: str = ""
    networks: list[str]
    description: str = ""

    @property
    def body(self) -> Row:
        optional = {"port": self.port, "description": self.description}
        return {
            "direction": self.direction,
            "protocol": self.protocol,
            "source_ips" if self.direction == "in" else "destination_ips": self.networks,
            **{key: value for key, value in optional.items() if value},
        }


class Firewall(OnSite):
    type_token = state.FIREWALL

    rules: list[Rule]

    def _body(self) -> Row:
        return {
            "rules": [each.body for each in self.rules],
            "apply_to": [objects.own_servers_target(self.tenant)],
        }

    def _adjust(self, row: Row, progress: Progress) -> None:
        if self._as_read(row).rules != self.rules:
            objects.act(self.api, self.collection, row, "set_rules", rules=self._body()["rules"])
        if not self._is_applied(row):
            servers = objects.own_servers_target(self.tenant)
            objects.act(self.api, self.collection, row, "apply_to_resources", apply_to=[servers])

    def _as_read(self, row: Row) -> Self:
        live = [Rule.model_validate(asdict(each)) for each in rows.firewall(row).rules]
        return self.with_fields(
            rules=self.rules if _in_any_order(live) == _in_any_order(self.rules) else live,
            drift=self.drift if self._is_applied(row) else [*self.drift, "applied_to"],
        )

    def _is_applied(self, row: Row) -> bool:
        return tenant_selector(self.tenant) in rows.firewall(row).selectors


def _in_any_order(rules: list[Rule]) -> set[object]:
    """Every rule lets traffic through, so their order means nothing, and Hetzner promises none."""
    return {
        (each.direction, each.protocol, each.port, frozenset(each.networks), each.description)
        for each in rules
    }
