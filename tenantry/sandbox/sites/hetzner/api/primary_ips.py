"""Serves primary IPs, which are the public addresses of servers."""

from typing import Literal

from tenantry.sandbox.sites.hetzner.api import actions, catalogue, common
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, Name, route
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.catalogue import LOCATIONS, Location
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid
from tenantry.sandbox.sites.hetzner.model.resources import PrimaryIp, Server


class NewPrimaryIp(Body):
    name: Name
    type: Literal["ipv4", "ipv6"]
    labels: Labels | None = None
    location: int | str | None = None
    assignee_type: Literal["server"] | None = None
    assignee_id: int | None = None
    auto_delete: bool = False


class UpdatePrimaryIp(common.Update):
    auto_delete: bool | None = None


class Assignment(Body):
    assignee_type: Literal["server"]
    assignee_id: int


class Protection(Body):
    delete: bool


def reverse_name(address: str) -> str:
    return f"static.{'.'.join(reversed(address.split('.')))}.clients.example.com"


def view(call: Call, address: PrimaryIp) -> Json:
    pointers = [{"ip": address.ip, "dns_ptr": reverse_name(address.ip)}] if address.type == "ipv4" else []
    return common.basics(address) | {
        "type": address.type,
        "ip": address.ip,
        "location": catalogue.location_view(address.location),
        "assignee_type": "server" if address.server else "unassigned",
        "assignee_id": address.server,
        "auto_delete": address.auto_delete,
        "blocked": False,
        "dns_ptr": pointers,
        "protection": {"delete": address.is_protected},
    }


common.serve_reads(PrimaryIp, view, "ip")
common.serve_actions(PrimaryIp)


def allocate(call: Call, version: str, location: Location) -> PrimaryIp:
    ip = call.cloud.free_ipv4() if version == "ipv4" else f"{call.cloud.new_ipv6_prefix()}/64"
    number = call.cloud.new_id()
    address = PrimaryIp(id=number, name=f"primary_ip-{number}", type=version, ip=ip, location=location)
    return call.project.add(address)


def _stopped(call: Call, server_id: int) -> Server:
    server = call.unlocked(Server, server_id)
    if server.status != "off":
        raise ApiError("server_not_stopped", f"server {server.id} must be off")
    return server


def _assignee(call: Call, server_id: int, version: str) -> Server:
    server = _stopped(call, server_id)
    if wiring.primary_ip(call.project, server, version):
        raise ApiError(f"server_has_{version}", f"server {server.id} already has such an address")
    return server


def _assign(call: Call, address: PrimaryIp, server: Server) -> Json:
    action = call.start("assign_primary_ip", [address, server], lambda: setattr(address, "server", server.id))
    return actions.answer(action)


@route("POST", "/primary_ips")
def create_primary_ip(call: Call, body: NewPrimaryIp) -> Json:
    server = None
    if body.assignee_id is not None and body.assignee_type and body.location is None:
        server = _assignee(call, body.assignee_id, body.type)
        location = server.location
    elif body.location is not None and body.assignee_id is None:
        location = catalogue.named(LOCATIONS, "location", body.location)
    else:
        raise invalid("location", "give either a location, or an assignee's type and id")
    call.project.require_free_name(PrimaryIp, body.name)
    call.project.require_room(primary_ips=1)
    address = allocate(call, body.type, location)
    address.name, address.labels, address.auto_delete = body.name, body.labels or {}, body.auto_delete
    return {"primary_ip": view(call, address)} | (_assign(call, address, server) if server else {})


@route("PUT", "/primary_ips/{id}")
def update_primary_ip(call: Call, body: UpdatePrimaryIp) -> Json:
    address = call.unlocked(PrimaryIp)
    if body.auto_delete and address.is_protected:
        raise ApiError("protected", "a protected address cannot be deleted automatically")
    common.update(call, address, body.name, body.labels)
    if body.auto_delete is not None:
        address.auto_delete = body.auto_delete
    return {"primary_ip": view(call, address)}


@route("DELETE", "/primary_ips/{id}")
def delete_primary_ip(call: Call) -> None:
    address = call.deletable(PrimaryIp)
    if address.server:
        raise ApiError("must_be_unassigned", f"primary IP {address.id} is still assigned")
    call.project.remove(address)


@route("POST", "/primary_ips/{id}/actions/assign")
def assign(call: Call, body: Assignment) -> Json:
    address = call.unlocked(PrimaryIp)
    if address.server:
        raise ApiError("primary_ip_already_assigned", f"primary IP {address.id} is already assigned")
    server = _assignee(call, body.assignee_id, address.type)
    if server.location != address.location:
        raise ApiError("primary_ip_datacenter_mismatch", "the address and the server are in two locations")
    return _assign(call, address, server)


@route("POST", "/primary_ips/{id}/actions/unassign")
def unassign(call: Call) -> Json:
    address = call.unlocked(PrimaryIp)
    if address.server is None:
        raise ApiError("service_error", f"primary IP {address.id} is not assigned")
    server = _stopped(call, address.server)
    is_target = any(each.targets.get(server.id) is False for each in call.project.load_balancers.values())
    if is_target and address.type == "ipv4":
        raise ApiError("server_is_load_balancer_target", "a load balancer reaches the server at this address")
    action = call.start("unassign_primary_ip", [address, server], lambda: setattr(address, "server", None))
    return actions.answer(action)


@route("POST", "/primary_ips/{id}/actions/change_protection")
def change_protection(call: Call, body: Protection) -> Json:
    address = call.unlocked(PrimaryIp)
    if body.delete and address.auto_delete:
        raise invalid("delete", "an address that is deleted automatically cannot be protected")
    return common.protect(call, address, body.delete)
