"""Turns the marks that a sweep finds into the tenants that are live on the site."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from tenantry.sites.cloud.plan.marks import Mark, MarkError
from tenantry.sites.inventory import LiveTenant, MachineState

_Holdings = TypeVar("_Holdings")


def live_tenant(mark: Mark, machines: Mapping[str, MachineState]) -> LiveTenant:
    return LiveTenant(mark.id, mark.encode(), machines, mark.ca, mark.serial)


def live_and_damaged(
    every: Mapping[str, _Holdings], read: Callable[[str, _Holdings], LiveTenant | None]
) -> tuple[dict[str, LiveTenant], dict[str, str]]:
    """`read` raises a `MarkError` for a tenant whose mark is damaged or lost, which must hide no other."""
    live, damaged = {}, {}
    for name, holdings in every.items():
        try:
            if found := read(name, holdings):
                live[name] = found
        except MarkError as error:
            damaged[name] = str(error)
    return live, damaged
