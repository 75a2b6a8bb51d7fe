"""Serves locations, server types, load balancer types and prices."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import TypeVar

from tenantry.sandbox.sites.hetzner.api import listing
from tenantry.sandbox.sites.hetzner.api.routing import Call, Json, route
from tenantry.sandbox.sites.hetzner.model import catalogue
from tenantry.sandbox.sites.hetzner.model.catalogue import (
    LOAD_BALANCER_TYPES,
    LOCATIONS,
    SERVER_TYPES,
    LoadBalancerType,
    Location,
    ServerType,
)
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid

Entry = TypeVar("Entry", Location, ServerType, LoadBalancerType)

INCLUDED_TRAFFIC = 20 * 2**40
# A month's price is a cap, which is reached before the month's hours are over.
_BILLED_HOURS = 624


def named(entries: Mapping[str, Entry], field: str, id_or_name: int | str) -> Entry:
    for each in entries.values():
        if str(id_or_name) in (each.name, str(each.id)):
            return each
    raise invalid(field, f"{id_or_name} is unknown")


def _price(net: Decimal) -> Json:
    return {"net": f"{net:.10f}", "gross": f"{net * (1 + catalogue.VAT_PERCENT / 100):.16f}"}


def _by_time(monthly: Decimal, location: str) -> Json:
    hourly = round(monthly / _BILLED_HOURS, 4)
    return {"location": location, "price_hourly": _price(hourly), "price_monthly": _price(monthly)}


def _prices(monthly: Decimal, locations: Iterable[str]) -> list[Json]:
    traffic = {"included_traffic": INCLUDED_TRAFFIC, "price_per_tb_traffic": _price(Decimal(1))}
    return [_by_time(monthly * LOCATIONS[each].price_factor, each) | traffic for each in locations]


def location_view(location: Location) -> Json:
    fields = ("id", "name", "network_zone", "city", "country", "latitude", "longitude")
    return {each: getattr(location, each) for each in fields} | {"description": location.city}


def server_type_view(call: Call, server_type: ServerType) -> Json:
    def offer(location: Location) -> Json:
        is_available = call.cloud.has_in_stock(server_type, location)
        return {
            "id": location.id,
            "name": location.name,
            "deprecation": dict(catalogue.RETIREMENT) if location.name in server_type.retired_in else None,
            "available": is_available,
            "recommended": is_available,
        }

    fields = ("id", "name", "cores", "memory", "disk", "architecture", "cpu_type")
    return {each: getattr(server_type, each) for each in fields} | {
        "description": server_type.name.upper(),
        "storage_type": "local",
        # These two speak only of a type that is deprecated in every location.
        "deprecated": False,
        "deprecation": None,
        "locations": [offer(LOCATIONS[each]) for each in server_type.locations],
        "prices": _prices(server_type.monthly, server_type.locations),
    }


def load_balancer_type_view(balancer_type: LoadBalancerType) -> Json:
    fields = ("id", "name", "max_services", "max_targets", "max_connections")
    return {each: getattr(balancer_type, each) for each in fields} | {
        "description": balancer_type.name.upper(),
        "max_assigned_certificates": 10,
        "deprecated": None,
        "deprecation": None,
        "prices": _prices(balancer_type.monthly, LOCATIONS),
    }


def _serve(kind: str, entries: Mapping[str, Entry], view: Callable[[Call, Entry], Json], *more: str) -> None:
    @route("GET", f"/{kind}s", "name", *listing.PAGING, *more)
    def list_all(call: Call) -> Json:
        return listing.page(f"{kind}s", (view(call, each) for each in entries.values()), call.query)

    @route("GET", f"/{kind}s/{{id}}")
    def get_one(call: Call) -> Json:
        for each in entries.values():
            if each.id == call.id:
                return {kind: view(call, each)}
        raise ApiError("not_found", f"{kind} with ID {call.id} not found")


_serve("location", LOCATIONS, lambda _, each: location_view(each), "sort")
_serve("server_type", SERVER_TYPES, server_type_view)
_serve("load_balancer_type", LOAD_BALANCER_TYPES, lambda _, each: load_balancer_type_view(each))


@route("GET", "/pricing")
def get_pricing(call: Call) -> Json:
    floating = {"price_monthly": _price(catalogue.FLOATING_IP_MONTHLY)}
    return {
        "pricing": {
            "currency": "EUR",
            "vat_rate": f"{catalogue.VAT_PERCENT:.6f}",
            "server_types": [
                {"id": each.id, "name": each.name, "prices": _prices(each.monthly, each.locations)}
                for each in SERVER_TYPES.values()
            ],
            "load_balancer_types": [
                {"id": each.id, "name": each.name, "prices": _prices(each.monthly, LOCATIONS)}
                for each in LOAD_BALANCER_TYPES.values()
            ],
            "primary_ips": [
                {"type": version, "prices": [_by_time(monthly, each) for each in LOCATIONS]}
                for version, monthly in (("ipv4", catalogue.PRIMARY_IPV4_MONTHLY), ("ipv6", Decimal(0)))
            ],
            "floating_ip": floating,
            "floating_ips": [
                {"type": version, "prices": [{"location": each, **floating} for each in LOCATIONS]}
                for version in ("ipv4", "ipv6")
            ],
            "volume": {"price_per_gb_month": _price(catalogue.VOLUME_GB_MONTHLY)},
            "image": {"price_per_gb_month": _price(catalogue.IMAGE_GB_MONTHLY)},
            "server_backup": {"percentage": "20.0000000000"},
        }
    }
