"""Serves private networks and their subnets, and gives out their addresses."""

from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from tenantry.sandbox.sites.hetzner.api import actions, common
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, Name, route
from tenantry.sandbox.sites.hetzner.model.catalogue import NETWORK_ZONES, Location
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid, not_simulated
from tenantry.sandbox.sites.hetzner.model.project import Project
from tenantry.sandbox.sites.hetzner.model.resources import LoadBalancer, Network, Server, Subnet

# Hetzner takes the ranges of RFC 1918. Loopback stands in for them where the sandbox has to dial.
_PRIVATE = [IPv4Network(each) for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8")]
_PUBLIC_GATEWAY = "172.31.1.1"
_MOST_MEMBERS = 100


class NewSubnet(Body):
    type: Literal["cloud", "server", "vswitch"]
    network_zone: str
    ip_range: str | None = None


class NewNetwork(Body):
    name: Name
    ip_range: str
    labels: Labels | None = None
    subnets: list[NewSubnet] | None = None
    expose_routes_to_vswitch: Literal[False] = False


class Range(Body):
    ip_range: str


class Detachment(Body):
    network: int


class Attachment(Detachment):
    ip: str | None = None
    ip_range: str | None = None


def view(call: Call, network: Network) -> Json:
    attached = members(call.project, network)
    return common.basics(network) | {
        "ip_range": str(network.ip_range),
        "subnets": [
            {
                "type": each.type,
                "ip_range": str(each.ip_range),
                "network_zone": each.network_zone,
                "gateway": network.gateway,
                "vswitch_id": None,
            }
            for each in network.subnets
        ],
        "routes": [],
        "expose_routes_to_vswitch": False,
        "servers": [each.id for each in attached if isinstance(each, Server)],
        "load_balancers": [each.id for each in attached if isinstance(each, LoadBalancer)],
        "protection": {"delete": network.is_protected},
    }


common.serve_reads(Network, view)
common.serve_update(Network, view)
common.serve_actions(Network)
common.serve_protection(Network)


def members(project: Project, network: Network) -> list[Server | LoadBalancer]:
    everything: list[Server | LoadBalancer] = [*project.servers.values(), *project.load_balancers.values()]
    return [each for each in everything if network.id in each.private]


def free_address(project: Project, location: Location, wanted: Attachment) -> str:
    """Returns the address that is asked for if it is free, or else the lowest one that is."""
    network = project.get(Network, wanted.network)
    attached = members(project, network)
    if len(attached) >= _MOST_MEMBERS:
        raise ApiError("resource_limit_exceeded", f"a network has at most {_MOST_MEMBERS} members")
    subnets = [each.ip_range for each in network.subnets if each.network_zone == location.network_zone]
    if wanted.ip_range:
        subnets = [each for each in subnets if each == _range(wanted.ip_range)]
    taken = {network.gateway, _PUBLIC_GATEWAY, *(each.private[network.id] for each in attached)}
    if wanted.ip and subnets:
        try:
            address = IPv4Address(wanted.ip)
        except ValueError:
            raise invalid("ip", f"{wanted.ip} is not an IPv4 address") from None
        if wanted.ip in taken or not any(each[0] < address < each[-1] for each in subnets):
            raise ApiError("ip_not_available", f"{wanted.ip} is not available")
        return wanted.ip
    for free in (str(each) for subnet in subnets for each in subnet.hosts() if str(each) not in taken):
        return free
    raise ApiError("no_subnet_available", f"no subnet in {location.network_zone} has a free address")


def attach(call: Call, member: Server | LoadBalancer, wanted: Attachment) -> Json:
    call.unlocked(Network, wanted.network)
    # The address is taken from now on, so that two attachments that overlap in time cannot share it.
    member.private[wanted.network] = free_address(call.project, member.location, wanted)
    action = call.start("attach_to_network", [member], undo=lambda: member.private.pop(wanted.network, None))
    return actions.answer(action)


def detach(call: Call, member: Server | LoadBalancer, network: int) -> Json:
    call.unlocked(Network, network)
    if network not in member.private:
        raise ApiError(f"{member.kind}_not_attached_to_network", f"it is not attached to network {network}")
    return actions.answer(
        call.start("detach_from_network", [member], lambda: member.private.pop(network, None))
    )


def _range(text: str) -> IPv4Network:
    try:
        found = IPv4Network(text)
    except ValueError:
        found = None
    if found is None or str(found) != text:
        raise invalid("ip_range", f"{text} is not an IPv4 network in CIDR notation")
    return found


def _network_range(call: Call, text: str) -> IPv4Network:
    wanted = _range(text)
    if not any(map(wanted.subnet_of, _PRIVATE)) or wanted.overlaps(call.cloud.public):
        raise invalid("ip_range", f"{text} is not a private range")
    if wanted.prefixlen > 24:
        raise invalid("ip_range", "a network is a /24 or larger")
    return wanted


def _subnet(network: Network, wanted: NewSubnet) -> Subnet:
    if wanted.type == "vswitch":
        raise not_simulated("vSwitches")
    if wanted.network_zone not in NETWORK_ZONES:
        raise invalid("network_zone", f"{wanted.network_zone} is unknown")
    if any(each.network_zone != wanted.network_zone for each in network.subnets):
        raise invalid("network_zone", "all subnets of a network are in one network zone")
    choices = [_range(wanted.ip_range)] if wanted.ip_range else network.ip_range.subnets(new_prefix=24)
    for choice in choices:
        if not choice.subnet_of(network.ip_range) or choice.prefixlen > 30:
            raise invalid("ip_range", f"a subnet is a /30 or larger within {network.ip_range}")
        if not any(choice.overlaps(each.ip_range) for each in network.subnets):
            return Subnet(wanted.type, choice, wanted.network_zone)
    raise invalid("ip_range", "it overlaps another subnet")


@route("POST", "/networks")
def create_network(call: Call, body: NewNetwork) -> Json:
    ip_range = _network_range(call, body.ip_range)
    network = Network(id=call.cloud.new_id(), name=body.name, labels=body.labels or {}, ip_range=ip_range)
    for each in body.subnets or ():
        network.subnets.append(_subnet(network, each))
    call.project.require_free_name(Network, body.name)
    call.project.require_room(networks=1)
    return {"network": view(call, call.project.add(network))}


@route("DELETE", "/networks/{id}")
def delete_network(call: Call) -> None:
    network = call.deletable(Network)
    for each in members(call.project, network):
        del each.private[network.id]
    call.project.remove(network)


@route("POST", "/networks/{id}/actions/add_subnet")
def add_subnet(call: Call, body: NewSubnet) -> Json:
    network = call.unlocked(Network)
    subnet = _subnet(network, body)
    return actions.answer(call.start("add_subnet", [network], lambda: network.subnets.append(subnet)))


@route("POST", "/networks/{id}/actions/delete_subnet")
def delete_subnet(call: Call, body: Range) -> Json:
    network = call.unlocked(Network)
    subnet = next((each for each in network.subnets if each.ip_range == _range(body.ip_range)), None)
    if subnet is None:
        raise ApiError("not_found", f"subnet {body.ip_range} not found")
    if any(
        IPv4Address(each.private[network.id]) in subnet.ip_range for each in members(call.project, network)
    ):
        raise ApiError("service_error", "resources are still attached to the subnet")
    return actions.answer(call.start("delete_subnet", [network], lambda: network.subnets.remove(subnet)))


@route("POST", "/networks/{id}/actions/change_ip_range")
def change_ip_range(call: Call, body: Range) -> Json:
    network, wanted = call.unlocked(Network), _network_range(call, body.ip_range)
    if wanted[0] != network.ip_range[0] or not network.ip_range.subnet_of(wanted):
        raise invalid("ip_range", "a range can only be extended at its end")
    return actions.answer(
        call.start("change_ip_range", [network], lambda: setattr(network, "ip_range", wanted))
    )
