"""Chooses each server's type on a cloud that has no prices: the smallest that fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.schema.values import GIB, format_size
from tenantry.sites.cloud.plan.model import ProjectTenant

_LEAST_CONTROL_PLANE_MEMORY = 2 * GIB
_MOST_SUGGESTIONS = 5


@dataclass(frozen=True)
class Offer:
    """A flavor, or a service offering."""

    name: str
    cpu: int
    memory: int
    # 0 if a server of this type can have any disk.
    disk: int = 0
    # One that is chosen only by its name, such as one with a GPU.
    is_special: bool = False


class OfferChooser:
    """Chooses for one pool. `live` is the size of a node's server, if it has one that stays."""

    def __init__(self, tenant: ProjectTenant, pool: str, offers: Sequence[Offer]) -> None:
        self._site, self._offers, self._pool = tenant.site, offers, tenant.pools[pool]
        self._is_control_plane = pool == CONTROL_PLANE
        self._title = "the control plane" if self._is_control_plane else f"pool {pool}"

    def choose(self, live: Size | None) -> Size | Finding:
        """Returns a size whose `model` is the type, or a failure if there is none that the node can have."""
        if name := self._pool.server_type:
            return self._named(name, live)
        # No new type may reboot a node.
        if live and self._holds_pool(live) and self._site.allows_type(live.model):
            return live
        return next(iter(self._candidates(live)), None) or self._none_fits(live)

    def warnings(self, chosen: Size, live: Size | None) -> Iterator[Finding]:
        smallest = next(iter(self._candidates(live)), chosen)
        is_smaller = (smallest.cpu, smallest.memory) < (chosen.cpu, chosen.memory)
        if chosen == live and is_smaller and not self._pool.server_type:
            yield warning(
                "server-type-kept",
                f"{self._title} keeps servers of type {chosen.model}, which is more than it asks for; "
                f"`serverType: {smallest.model}` would resize them",
            )

    def _named(self, name: str, live: Size | None) -> Size | Finding:
        offer = next((each for each in self._offers if each.name == name), None)
        # A type may be withdrawn while servers still have it.
        size = self._size_of(offer, live) if offer else live if live and live.model == name else None
        if size is None:
            others = ", ".join(each.model for each in self._candidates(live)[:_MOST_SUGGESTIONS])
            remedy = f"name another, such as {others}" if others else "name another"
            return failed(
                "server-type-unavailable", f"{self._title} names {name}, which the site lacks; {remedy}"
            )
        if shortfall := self._shortfall(size):
            return failed("server-type-too-small", shortfall)
        if live and size.disk < live.disk:
            return failed(
                "cannot-change",
                f"{self._title} cannot change to {name}, whose disk of {format_size(size.disk)} is smaller "
                f"than its own of {format_size(live.disk)}; put `serverType` back, or replace its nodes by "
                "naming them in `retired`",
            )
        return size

    def _shortfall(self, size: Size) -> str:
        """Holds a named type to the sizes that the file gives, but not to their defaults."""
        for field, show in (("cpu", str), ("memory", format_size), ("disk", format_size)):
            has, wanted = getattr(size, field), getattr(self._pool, field)
            if field in self._pool.model_fields_set and has < wanted:
                return (
                    f"{self._title} asks for `{field}: {show(wanted)}`, but {size.model} has {show(has)}; "
                    f"remove `serverType` or `{field}`"
                )
        if self._is_control_plane and size.memory < _LEAST_CONTROL_PLANE_MEMORY:
            least = format_size(_LEAST_CONTROL_PLANE_MEMORY)
            return f"{size.model} has less than the {least} that the control plane needs; name a larger type"
        return ""

    def _size_of(self, offer: Offer, live: Size | None) -> Size:
        return Size(offer.cpu, offer.memory, offer.disk or self._least_disk(live), offer.name)

    def _least_disk(self, live: Size | None) -> int:
        return max(self._pool.disk, live.disk if live else 0)

    def _holds_pool(self, size: Size) -> bool:
        pool = self._pool
        return size.cpu >= pool.cpu and size.memory >= pool.memory and size.disk >= pool.disk

    def _usable_offers(self) -> list[Offer]:
        """Returns those that a pool may get without naming one."""
        return [each for each in self._offers if self._site.allows_type(each.name) and not each.is_special]

    def _candidates(self, live: Size | None) -> list[Size]:
        """Returns the sizes that fit, the smallest first."""
        sizes = (self._size_of(each, live) for each in self._usable_offers())
        fitting = (each for each in sizes if self._holds_pool(each) and each.disk >= self._least_disk(live))
        return sorted(fitting, key=lambda each: (each.cpu, each.memory, each.disk, each.model))

    def _none_fits(self, live: Size | None) -> Finding:
        among = f" among {', '.join(self._site.server_types)}" if self._site.server_types else ""
        largest = max(self._usable_offers(), key=lambda each: (each.cpu, each.memory), default=None)
        hint = f"its largest is {largest.name}, so " if largest else ""
        return failed(
            "server-type-unavailable",
            f"the site has no server type{among} with {self._pool.cpu} CPUs, "
            f"{format_size(self._pool.memory)} of memory and a disk of "
            f"{format_size(self._least_disk(live))}; {hint}ask for less in {self._title}, or name a "
            "`serverType`",
        )


def sizes_for_scaling(tenant: ProjectTenant, offers: Sequence[Offer]) -> dict[str, Size]:
    """Returns what a new server of each scaled pool gets, if there is a type that it could have."""
    chosen = {name: OfferChooser(tenant, name, offers).choose(None) for name in tenant.scaled_pools}
    return {name: size for name, size in chosen.items() if isinstance(size, Size)}
