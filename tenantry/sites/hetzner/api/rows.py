"""Turns the API's rows into the models of a snapshot."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Network
from typing import Any

from tenantry.fleet.schema.values import GIB
from tenantry.sites.hetzner.api.client import Row
from tenantry.sites.hetzner.plan import snapshot


def network(row: Row) -> snapshot.Network:
    zone = next((each["network_zone"] for each in row["subnets"]), "")
    return snapshot.Network(**_labelled(row), ip_range=IPv4Network(row["ip_range"]), zone=zone)


def rule(row: Row) -> snapshot.Rule:
    networks = row.get("source_ips" if row["direction"] == "in" else "destination_ips")
    return snapshot.Rule(
        direction=row["direction"],
        protocol=row["protocol"],
        port=row.get("port") or "",
        networks=tuple(networks or ()),
        description=row.get("description") or "",
    )


def firewall(row: Row) -> snapshot.Firewall:
    rules = tuple(map(rule, row["rules"]))
    return snapshot.Firewall(**_labelled(row), rules=rules, selectors=_selectors(row["applied_to"]))


def placement_group(row: Row) -> snapshot.PlacementGroup:
    return snapshot.PlacementGroup(**_labelled(row), server_ids=tuple(row["servers"]))


def volume(row: Row) -> snapshot.Labelled:
    return snapshot.Labelled(**_labelled(row))


def primary_ip(row: Row) -> snapshot.PrimaryIp:
    return snapshot.PrimaryIp(
        **_labelled(row),
        address=IPv4Address(row["ip"]),
        location=row["location"]["name"],
        server_id=row["assignee_id"] if row["assignee_type"] == "server" else None,
    )


def service(row: Row) -> snapshot.Service:
    return snapshot.Service(
        port=row["listen_port"], target_port=row["destination_port"], proxy_protocol=row["proxyprotocol"]
    )


def load_balancer(row: Row, network_id: int | None) -> snapshot.LoadBalancer:
    """`network_id` is that of the tenant's network, if it has one."""
    return snapshot.LoadBalancer(
        **_labelled(row),
        type=row["load_balancer_type"]["name"],
        location=row["location"]["name"],
        # One whose public interface is off may show none.
        address=IPv4Address(row["public_net"]["ipv4"].get("ip") or 0),
        private_address=private_address(row, network_id),
        services=tuple(map(service, row["services"])),
        selectors=_selectors(row["targets"]),
    )


def server(row: Row, network_id: int | None, now: datetime) -> snapshot.Server:
    public = row["public_net"]
    return snapshot.Server(
        **_labelled(row),
        status=row["status"],
        type=server_type(row["server_type"], now),
        location=row["location"]["name"],
        disk=int(row["primary_disk_size"] * GIB),
        address=IPv4Address(public["ipv4"]["ip"]) if public["ipv4"] else None,
        private_address=private_address(row, network_id),
        firewall_ids=tuple(each["id"] for each in public.get("firewalls", ())),
        volume_ids=tuple(row.get("volumes", ())),
        is_protected=row["protection"]["delete"],
    )


def image(row: Row) -> snapshot.Image:
    return snapshot.Image(
        id=row["id"],
        name=row["description"],
        labels=row["labels"],
        architecture=row["architecture"],
        disk=int(row["disk_size"] * GIB),
    )


def server_type(row: Row, now: datetime) -> snapshot.ServerType:
    places = row.get("locations", ())
    ends = {
        each["name"]: datetime.fromisoformat(each["deprecation"]["unavailable_after"])
        for each in places
        if each.get("deprecation")
    }
    sold = {each["name"] for each in places} - {name for name, end in ends.items() if end <= now}
    in_stock = {each["name"] for each in places if each.get("available", True)}
    return snapshot.ServerType(
        name=row["name"],
        cores=int(row["cores"]),
        memory=int(row["memory"] * GIB),
        disk=int(row["disk"] * GIB),
        architecture=row["architecture"],
        prices=prices(row["prices"]),
        locations=frozenset(sold & in_stock),
        sold_out=frozenset(sold - in_stock),
        retirements={name: end.date().isoformat() for name, end in ends.items()},
    )


def load_balancer_type(row: Row) -> snapshot.LoadBalancerType:
    return snapshot.LoadBalancerType(
        name=row["name"],
        max_services=int(row["max_services"]),
        max_targets=int(row["max_targets"]),
        prices=prices(row["prices"]),
    )


def prices(rows: Iterable[Row]) -> snapshot.Prices:
    return {each["location"]: Decimal(each["price_monthly"]["net"]) for each in rows}


def private_address(row: Row, network_id: int | None) -> IPv4Address | None:
    """Returns the address that a server or a load balancer has on this network."""
    found = (IPv4Address(each["ip"]) for each in row["private_net"] if each["network"] == network_id)
    return next(found, None)


def is_busy(server: Row) -> bool:
    """Says whether an action holds it, or it is neither on nor off, as while its type changes."""
    return bool(server["locked"]) or server["status"] not in ("running", "off")


def _labelled(row: Row) -> dict[str, Any]:
    return {"id": row["id"], "name": row["name"], "labels": row.get("labels", {})}


def _selectors(targets: Iterable[Row]) -> tuple[str, ...]:
    return tuple(each["label_selector"]["selector"] for each in targets if each["type"] == "label_selector")
