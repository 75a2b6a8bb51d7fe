"""Chooses each server's type, and says why none will do."""

from collections.abc import Iterator
from decimal import Decimal

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, Nodes
from tenantry.fleet.schema.values import GIB, format_size
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Catalog, Server, ServerType

# A workload's images may not run on Arm, so a pool gets it only by naming a type.
_DEFAULT_ARCHITECTURE = "x86"
_LEAST_CONTROL_PLANE_MEMORY = 2 * GIB
_MOST_SUGGESTIONS = 5


class TypeChooser:
    """Chooses for one pool. `live` is a node's server, if it has one that stays."""

    def __init__(self, tenant: HetznerTenant, pool: str, catalog: Catalog) -> None:
        self._site, self._catalog = tenant.site, catalog
        self._name = pool
        self._pool: Nodes = tenant.pools[pool]
        self._location = tenant.site.location_of(self._pool)
        self._title = "the control plane" if pool == CONTROL_PLANE else f"pool {pool}"

    def choose(self, live: Server | None) -> ServerType | Finding:
        """Returns a failure if there is no type that the node can have."""
        if self._pool.server_type:
            return self._named(self._pool.server_type, live)
        # Neither a new price nor a new type may reboot a node.
        if live and self._fits(live.type) and self._site.allows_type(live.type.name):
            return live.type
        return next(iter(self._candidates(live)), None) or self._none_fits(live)

    def size_of(self, chosen: ServerType, live: Server | None) -> Size:
        # A disk that has grown rules out every smaller type, so it grows only when it must.
        disk = live.disk if live and live.disk >= self._pool.disk else chosen.disk
        return Size(chosen.cores, chosen.memory, disk, chosen.name)

    def warnings(self, chosen: ServerType, live: Server | None) -> Iterator[Finding]:
        if day := chosen.retirements.get(self._location):
            yield warning(
                "server-type-retired",
                f"Hetzner makes no new {chosen.name} in {self._location} from {day}; give {self._title} "
                "another `serverType` before it must grow or heal",
            )
        if live and chosen == live.type and not self._pool.server_type:
            cheapest = next(iter(self._candidates(live)), chosen)
            is_smaller = cheapest.cores < chosen.cores or cheapest.memory < chosen.memory
            if is_smaller and self._price(cheapest) < self._price(chosen):
                yield warning(
                    "server-type-kept",
                    f"{self._title} keeps servers of type {chosen.name}, which is more than it asks for; "
                    f"`serverType: {cheapest.name}` would resize them",
                )

    def _named(self, name: str, live: Server | None) -> ServerType | Finding:
        if live and live.type.name == name:
            named = live.type
        elif (offered := self._catalog.server_types.get(name)) and self._location in offered.locations:
            named = offered
        else:
            return self._not_offered(name, live)
        if shortfall := self._shortfall(named):
            return failed("server-type-too-small", shortfall)
        if live and named.architecture != live.type.architecture:
            return _cannot_resize(
                live, f"from {live.type.architecture} to {name}, which is {named.architecture}"
            )
        if live and named.disk < live.disk:
            sizes = f"{format_size(named.disk)} is smaller than its own of {format_size(live.disk)}"
            return _cannot_resize(live, f"to {name}, whose disk of {sizes}")
        return named

    def _shortfall(self, named: ServerType) -> str:
        """Holds a named type to the sizes that the file gives, but not to their defaults."""
        pool = self._pool
        for field, has, show in (
            ("cpu", named.cores, str),
            ("memory", named.memory, format_size),
            ("disk", named.disk, format_size),
        ):
            if field in pool.model_fields_set and has < getattr(pool, field):
                return (
                    f"{self._title} asks for `{field}: {show(getattr(pool, field))}`, but {named.name} has "
                    f"{show(has)}; remove `serverType` or `{field}`"
                )
        if self._name == CONTROL_PLANE and named.memory < _LEAST_CONTROL_PLANE_MEMORY:
            least = format_size(_LEAST_CONTROL_PLANE_MEMORY)
            return f"{named.name} has less than the {least} that the control plane needs; name a larger type"
        return ""

    def _fits(self, candidate: ServerType) -> bool:
        pool = self._pool
        return candidate.cores >= pool.cpu and candidate.memory >= pool.memory and candidate.disk >= pool.disk

    def _price(self, candidate: ServerType) -> Decimal:
        return candidate.prices.get(self._location, Decimal("Infinity"))

    def _candidates(self, live: Server | None) -> list[ServerType]:
        """Returns the types that fit, the best first. One that is about to be retired comes last."""
        architecture = live.type.architecture if live else _DEFAULT_ARCHITECTURE
        fitting = [
            each
            for each in self._catalog.server_types.values()
            if self._location in each.locations
            and self._site.allows_type(each.name)
            and each.architecture == architecture
            and self._fits(each)
            and each.disk >= (live.disk if live else 0)
        ]
        return sorted(
            fitting, key=lambda each: (self._location in each.retirements, self._price(each), each.name)
        )

    def _none_fits(self, live: Server | None) -> Finding:
        pool = self._pool
        architecture = live.type.architecture if live else _DEFAULT_ARCHITECTURE
        disk = format_size(max(pool.disk, live.disk if live else 0))
        among = f" among {', '.join(self._site.server_types)}" if self._site.server_types else ""
        return failed(
            "server-type-unavailable",
            f"{self._location} has no {architecture} server type{among} with {pool.cpu} cores, "
            f"{format_size(pool.memory)} of memory and a disk of {disk}; ask for less in {self._title}, "
            "or name a `serverType` or another `location`",
        )

    def _not_offered(self, name: str, live: Server | None) -> Finding:
        known = self._catalog.server_types.get(name)
        others = ", ".join(each.name for each in self._candidates(live)[:_MOST_SUGGESTIONS])
        remedy = f"name another, such as {others}" if others else "name another"
        if known is None:
            problem = f"Hetzner has no server type {name}, or has retired it"
        elif self._location in known.sold_out:
            problem = f"{self._location} is sold out of {name} for now"
            remedy = f"run again later, or {remedy}"
        elif self._location in known.retirements:
            problem = f"Hetzner retired {name} in {self._location} on {known.retirements[self._location]}"
        else:
            problem = f"{self._location} does not have {name}"
            if elsewhere := [each for each in self._site.locations if each in known.locations]:
                remedy += f", or use {' or '.join(elsewhere)}"
        return failed("server-type-unavailable", f"{problem}, which {self._title} names; {remedy}")


def _cannot_resize(live: Server, change: str) -> Finding:
    return failed(
        "cannot-change",
        f"{live.name} cannot change {change}; put `serverType` back, or replace the node by naming it in "
        "`retired`",
    )
