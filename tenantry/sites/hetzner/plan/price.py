"""Adds up what a tenant's servers, addresses and load balancers cost a month, by the API's prices."""

from collections.abc import Iterable
from decimal import Decimal

from tenantry.sites.hetzner.plan.model import HetznerPlan
from tenantry.sites.hetzner.plan.snapshot import Prices, Snapshot
from tenantry.sites.plans import Price

# What is billed, its prices, and where it is.
Item = tuple[str, Prices, str]


def price_of(plan: HetznerPlan, snapshot: Snapshot) -> Price:
    catalog, name = snapshot.catalog, plan.tenant.name
    servers = snapshot.servers_of(name).values()
    types = {**{each.type.name: each.type for each in servers}, **catalog.server_types}

    def server(model: str, location: str) -> Item:
        return model, types[model].prices, location

    def address(location: str) -> Item:
        return "primary IPs", catalog.primary_ip_prices, location

    def balancer(model: str, location: str) -> Item:
        known = catalog.load_balancer_types.get(model)
        return model, known.prices if known else {}, location

    planned = [
        *(server(each.machine.size.model, each.location) for each in plan.servers),
        *(address(each.location) for each in plan.servers),
        *(balancer(each.type, each.location) for each in plan.load_balancers),
    ]
    today = [
        *(server(each.type.name, each.location) for each in servers),
        *(address(each.location) for each in snapshot.primary_ips if each.owner == name),
        *(balancer(each.type, each.location) for each in snapshot.load_balancers if each.owner == name),
    ]
    unpriced = sorted(
        {f"{what} in {place}" for what, prices, place in planned + today if place not in prices}
    )
    excludes = "VAT, traffic, snapshots and volumes"
    if unpriced:
        excludes += f"; Hetzner lists no price for {', '.join(unpriced)}"
    return Price(catalog.currency, _total(planned), _total(today), excludes)


def _total(items: Iterable[Item]) -> Decimal:
    return sum((prices.get(location, Decimal()) for _, prices, location in items), Decimal())
