"""Makes, shows, renames and deletes servers."""

import secrets
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from tenantry.sandbox.sites.hetzner.api import (
    actions,
    catalogue,
    common,
    firewalls,
    images,
    networks,
    placement_groups,
    primary_ips,
)
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, route
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.catalogue import LOCATIONS, SERVER_TYPES, Location, ServerType
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid
from tenantry.sandbox.sites.hetzner.model.project import Project
from tenantry.sandbox.sites.hetzner.model.resources import Firewall, Image, Network, PrimaryIp, Server

USER_DATA_BYTES = 32 * 1024
_MOST_NETWORKS = 3
_HOST_LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"

Hostname = Annotated[str, Field(max_length=63, pattern=rf"^{_HOST_LABEL}(\.{_HOST_LABEL})*$")]


class PublicNet(Body):
    enable_ipv4: bool = True
    enable_ipv6: bool = True
    ipv4: int | None = None
    ipv6: int | None = None


class FirewallId(Body):
    firewall: int


class NewServer(Body):
    name: Hostname
    server_type: int | str
    image: int | str
    location: int | str = "fsn1"
    labels: Labels | None = None
    user_data: str = ""
    start_after_create: bool = True
    public_net: PublicNet = PublicNet()
    networks: list[int] | None = None
    firewalls: list[FirewallId] | None = None
    placement_group: int | None = None
    automount: Literal[False] = False


class UpdateServer(Body):
    name: Hostname | None = None
    labels: Labels | None = None


def _public_net(project: Project, server: Server) -> Json:
    ipv4, ipv6 = (wiring.primary_ip(project, server, each) for each in ("ipv4", "ipv6"))

    def address(found: PrimaryIp, pointer: object) -> Json:
        return {"id": found.id, "ip": found.ip, "blocked": False, "dns_ptr": pointer}

    return {
        "ipv4": address(ipv4, primary_ips.reverse_name(ipv4.ip)) if ipv4 else None,
        "ipv6": address(ipv6, []) if ipv6 else None,
        "floating_ips": [],
        "firewalls": [{"id": each.id, "status": "applied"} for each in wiring.firewalls_of(project, server)],
    }


def view(call: Call, server: Server) -> Json:
    project = call.project
    group = project.placement_groups.get(server.placement_group or 0)
    return common.basics(server) | {
        "status": server.status,
        "locked": project.is_locked(server),
        "server_type": catalogue.server_type_view(call, server.type),
        "location": catalogue.location_view(server.location),
        "image": images.view(call, server.image) if server.image.id in project.images else None,
        "primary_disk_size": server.disk,
        "public_net": _public_net(project, server),
        "private_net": [
            {
                "network": network,
                "ip": ip,
                "alias_ips": [],
                "mac_address": f"86:00:{((server.id + network) % 2**32).to_bytes(4).hex(':')}",
            }
            for network, ip in server.private.items()
        ],
        "placement_group": placement_groups.view(call, group) if group else None,
        "volumes": [each.id for each in project.volumes.values() if each.server == server.id],
        "load_balancers": [
            each.id
            for each in project.load_balancers.values()
            if any(backend.server is server for backend in wiring.backends(project, each))
        ],
        "protection": {"delete": server.is_protected, "rebuild": server.is_protected},
        "rescue_enabled": False,
        "included_traffic": catalogue.INCLUDED_TRAFFIC,
        **dict.fromkeys(("iso", "backup_window", "ingoing_traffic", "outgoing_traffic")),
    }


common.serve_reads(Server, view, "status")
common.serve_actions(Server)


def require_stock(call: Call, server_type: ServerType, location: Location) -> None:
    if not call.cloud.has_in_stock(server_type, location):
        raise ApiError("resource_unavailable", f"{server_type.name} is unavailable in {location.name}")


def require_room_for_network(call: Call, attached: list[int], network_id: int) -> None:
    network = call.unlocked(Network, network_id)
    if network_id in attached:
        raise ApiError("server_already_attached", f"the server is already attached to network {network_id}")
    if any(network.ip_range.overlaps(call.project.networks[each].ip_range) for each in attached):
        raise ApiError("networks_overlap", f"network {network_id} overlaps another of the server's")
    if len(attached) >= _MOST_NETWORKS:
        raise ApiError("resource_limit_exceeded", f"a server has at most {_MOST_NETWORKS} networks")


def _image(call: Call, id_or_name: int | str, server_type: ServerType) -> Image:
    named = [
        each for each in call.project.images.values() if str(id_or_name) in (str(each.id), each.name or None)
    ]
    if not named:
        raise invalid("image", f"{id_or_name} is unknown")
    image = next((each for each in named if each.architecture == server_type.architecture), None)
    if image is None:
        raise invalid("image", f"it is not for the architecture of {server_type.name}")
    if image.status != "available":
        raise invalid("image", f"it is {image.status}")
    if image.disk > server_type.disk:
        raise invalid("image", f"it is larger than the disk of {server_type.name}")
    return image


def _addresses(call: Call, wanted: PublicNet, location: Location) -> dict[str, PrimaryIp | None]:
    """Returns the primary IP for each version that is enabled, or None where one has to be made."""
    found: dict[str, PrimaryIp | None] = {}
    choices = (("ipv4", wanted.enable_ipv4, wanted.ipv4), ("ipv6", wanted.enable_ipv6, wanted.ipv6))
    for version, is_enabled, address_id in choices:
        if address_id is None:
            found |= {version: None} if is_enabled else {}
            continue
        if not is_enabled:
            raise invalid("public_net", f"{version} is given, but not enabled")
        address = found[version] = call.unlocked(PrimaryIp, address_id)
        if address.type != version:
            raise ApiError("primary_ip_version_mismatch", f"primary IP {address_id} is not {version}")
        if address.server:
            raise ApiError("primary_ip_assigned", f"primary IP {address_id} is already assigned")
        if address.location != location:
            raise ApiError("primary_ip_datacenter_mismatch", f"primary IP {address_id} is somewhere else")
    return found


def _drafted(call: Call, body: NewServer) -> Server:
    """Returns the server that is asked for, which is not in the project yet."""
    server_type = catalogue.named(SERVER_TYPES, "server_type", body.server_type)
    location = catalogue.named(LOCATIONS, "location", body.location)
    if location.name not in server_type.locations:
        raise invalid("server_type", f"{location.name} does not support {server_type.name}")
    if location.name in server_type.retired_in:
        raise invalid("server_type", f"{server_type.name} can no longer be ordered in {location.name}")
    if len(body.user_data.encode()) > USER_DATA_BYTES:
        raise invalid("user_data", f"it is longer than {USER_DATA_BYTES} bytes")
    server = Server(
        id=call.cloud.new_id(),
        name=body.name,
        labels=body.labels or {},
        type=server_type,
        location=location,
        image=_image(call, body.image, server_type),
        disk=server_type.disk,
        user_data=body.user_data,
        placement_group=body.placement_group,
    )
    call.project.require_free_name(Server, body.name)
    for each in body.networks or ():
        require_room_for_network(call, list(server.private), each)
        server.private[each] = networks.free_address(
            call.project, location, networks.Attachment(network=each)
        )
    if body.placement_group is not None:
        placement_groups.require_room(call, body.placement_group)
    return server


@route("POST", "/servers")
def create_server(call: Call, body: NewServer) -> Json:
    project, server = call.project, _drafted(call, body)
    addresses = _addresses(call, body.public_net, server.location)
    applied = {project.get(Firewall, each.firewall) for each in body.firewalls or ()}
    if not addresses and not server.private and body.start_after_create:
        raise invalid("public_net", "a server cannot start without a public or a private interface")
    if applied and not addresses:
        raise ApiError("private_net_only_server", "a firewall needs a public interface")
    if len(applied.union(wiring.firewalls_of(project, server))) > firewalls.MOST_PER_SERVER:
        raise invalid("firewalls", f"a server has at most {firewalls.MOST_PER_SERVER}")
    project.require_room(servers=1, cores=server.type.cores, primary_ips=list(addresses.values()).count(None))
    require_stock(call, server.type, server.location)

    for version, given in addresses.items():
        address = given or primary_ips.allocate(call, version, server.location)
        address.server, address.auto_delete = server.id, address.auto_delete or given is None
    for firewall in applied:
        firewall.applied_to.append(server.id)
    project.add(server)

    def vanish() -> None:
        project.remove(server)
        _let_go(project, server)

    made = call.start("create_server", [server], server.power_off, vanish)
    following = [call.start("attach_to_network", [server], after=made) for _ in server.private]
    if body.start_after_create:
        following.append(call.start("start_server", [server], server.power_on, after=made))
    return {
        "server": view(call, server),
        "action": actions.view(made),
        "next_actions": list(map(actions.view, following)),
        "root_password": secrets.token_urlsafe(15),
    }


@route("PUT", "/servers/{id}")
def update_server(call: Call, body: UpdateServer) -> Json:
    server = call.unlocked(Server)
    common.update(call, server, body.name, body.labels)
    return {"server": view(call, server)}


@route("DELETE", "/servers/{id}")
def delete_server(call: Call) -> Json:
    """Removes the server at once. What was attached to it is free only when the action has ended."""
    project, server = call.project, call.deletable(Server)
    project.remove(server)
    steps = partial(_let_go, project, server), partial(project.put_back, server)
    return actions.answer(call.start("delete_server", [server], *steps))


def _let_go(project: Project, server: Server) -> None:
    for address in [each for each in project.primary_ips.values() if each.server == server.id]:
        address.server = None
        if address.auto_delete:
            project.remove(address)
    for volume in project.volumes.values():
        if volume.server == server.id:
            volume.server = None
    for firewall in project.firewalls.values():
        firewalls.release(firewall, server.id)
    for balancer in project.load_balancers.values():
        balancer.targets.pop(server.id, None)
