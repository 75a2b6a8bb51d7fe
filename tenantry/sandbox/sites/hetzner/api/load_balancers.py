"""Serves load balancers, with TCP services and with servers or label selectors as their targets."""

from dataclasses import asdict
from typing import Annotated, Literal

from pydantic import Field

from tenantry.sandbox.sites.hetzner.api import actions, catalogue, common, networks, primary_ips, references
from tenantry.sandbox.sites.hetzner.api.references import Reference
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, Name, Port, route
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.actions import Step
from tenantry.sandbox.sites.hetzner.model.catalogue import LOAD_BALANCER_TYPES, LOCATIONS, Location
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid, not_simulated
from tenantry.sandbox.sites.hetzner.model.resources import HealthCheck, LoadBalancer, Server, Service

Protocol = Literal["tcp", "http", "https"]


class NewHealthCheck(Body):
    protocol: Literal["tcp", "http"]
    port: Port
    interval: Annotated[int, Field(ge=3, le=60)]
    timeout: Annotated[int, Field(ge=1, le=60)]
    retries: Annotated[int, Field(ge=0, le=5)]


class ListenPort(Body):
    listen_port: Port


class NewService(ListenPort):
    protocol: Protocol
    destination_port: Port
    proxyprotocol: bool
    health_check: NewHealthCheck


class UpdateService(ListenPort):
    protocol: Protocol | None = None
    destination_port: Port | None = None
    proxyprotocol: bool | None = None
    health_check: NewHealthCheck | None = None


class NewTarget(Reference):
    use_private_ip: bool = False


class Algorithm(Body):
    type: Literal["round_robin", "least_connections"]


class NewType(Body):
    load_balancer_type: int | str


class NewLoadBalancer(NewType):
    name: Name
    labels: Labels | None = None
    location: int | str | None = None
    network_zone: str | None = None
    network: int | None = None
    public_interface: bool = True
    algorithm: Algorithm = Algorithm(type="round_robin")
    services: list[NewService] | None = None
    targets: list[NewTarget] | None = None


def _target_view(call: Call, balancer: LoadBalancer, key: int | str) -> Json:
    shown = references.view(key) | {"use_private_ip": balancer.targets[key]}

    def health(server: int) -> list[Json]:
        return [
            {"listen_port": port, "status": balancer.health.get((server, port), "unknown")}
            for port in balancer.services
        ]

    if isinstance(key, int):
        return shown | {"health_status": health(key)}
    servers = [each.server.id for each in wiring.backends_of(call.project, balancer, key)]
    return shown | {
        "targets": [
            references.view(each) | {"use_private_ip": balancer.targets[key], "health_status": health(each)}
            for each in servers
        ]
    }


def view(call: Call, balancer: LoadBalancer) -> Json:
    return common.basics(balancer) | {
        "load_balancer_type": catalogue.load_balancer_type_view(balancer.type),
        "location": catalogue.location_view(balancer.location),
        "algorithm": {"type": balancer.algorithm},
        "public_net": {
            "enabled": balancer.public_interface,
            "ipv4": {"ip": balancer.ipv4, "dns_ptr": primary_ips.reverse_name(balancer.ipv4)},
            "ipv6": {"ip": balancer.ipv6, "dns_ptr": None},
        },
        "private_net": [{"network": network, "ip": ip} for network, ip in balancer.private.items()],
        "services": [asdict(each) for each in balancer.services.values()],
        "targets": [_target_view(call, balancer, each) for each in balancer.targets],
        "protection": {"delete": balancer.is_protected},
        "included_traffic": catalogue.INCLUDED_TRAFFIC,
        "ingoing_traffic": None,
        "outgoing_traffic": None,
    }


common.serve_reads(LoadBalancer, view)
common.serve_update(LoadBalancer, view)
common.serve_actions(LoadBalancer)
common.serve_protection(LoadBalancer)


def _service(wanted: NewService) -> Service:
    check = HealthCheck(**wanted.health_check.model_dump())
    if {wanted.protocol, check.protocol} != {"tcp"}:
        raise not_simulated("HTTP in load balancers")
    if check.timeout > check.interval:
        raise invalid("health_check", "its timeout is longer than its interval")
    return Service(wanted.protocol, wanted.listen_port, wanted.destination_port, wanted.proxyprotocol, check)


def _new_service(balancer: LoadBalancer, wanted: NewService) -> Service:
    if wanted.listen_port in balancer.services:
        raise ApiError("source_port_already_used", f"port {wanted.listen_port} already has a service")
    if len(balancer.services) >= balancer.type.max_services:
        raise ApiError("resource_limit_exceeded", f"{balancer.type.name} has no room for another service")
    return _service(wanted)


def _existing_service(balancer: LoadBalancer, port: int) -> Service:
    if port not in balancer.services:
        raise ApiError("not_found", f"no service listens on port {port}")
    return balancer.services[port]


def _check_target(call: Call, balancer: LoadBalancer, wanted: NewTarget) -> None:
    key = wanted.key
    if key in balancer.targets:
        raise ApiError("target_already_defined", f"{key} is already a target")
    if wanted.use_private_ip and not balancer.private:
        raise ApiError("load_balancer_not_attached_to_network", "the load balancer is on no network")
    if isinstance(key, int):
        server = call.project.get(Server, key)
        if server.location.network_zone != balancer.location.network_zone:
            raise invalid("server", "it is in another network zone")
        if not wiring.backend(call.project, balancer, server, wanted.use_private_ip):
            code = "server_not_attached_to_network" if wanted.use_private_ip else "missing_ipv4"
            raise ApiError(code, f"the load balancer cannot reach server {key}")
    reached = {each.server for each in wiring.backends(call.project, balancer)}
    if len(reached.union(wiring.selected(call.project, key))) > balancer.type.max_targets:
        raise ApiError("resource_limit_exceeded", f"{balancer.type.name} has no room for more targets")


def _location(body: NewLoadBalancer) -> Location:
    if body.location is not None and body.network_zone is None:
        return catalogue.named(LOCATIONS, "location", body.location)
    for each in LOCATIONS.values():
        if body.location is None and each.network_zone == body.network_zone:
            return each
    raise invalid("location", "give either a location or a network zone")


def _change(call: Call, command: str, work: Step) -> Json:
    return actions.answer(call.start(command, [call.subject(LoadBalancer)], work))


@route("POST", "/load_balancers")
def create_load_balancer(call: Call, body: NewLoadBalancer) -> Json:
    balancer = LoadBalancer(
        id=call.cloud.new_id(),
        name=body.name,
        labels=body.labels or {},
        type=catalogue.named(LOAD_BALANCER_TYPES, "load_balancer_type", body.load_balancer_type),
        location=_location(body),
        ipv4=call.cloud.free_ipv4(),
        ipv6=f"{call.cloud.new_ipv6_prefix()}1",
        algorithm=body.algorithm.type,
        public_interface=body.public_interface,
    )
    call.project.require_free_name(LoadBalancer, body.name)
    call.project.require_room(load_balancers=1)
    if body.network is not None:
        wanted = networks.Attachment(network=body.network)
        balancer.private[body.network] = networks.free_address(call.project, balancer.location, wanted)
    elif not body.public_interface:
        raise ApiError("load_balancer_not_attached_to_network", "it would have no interface at all")
    for service in body.services or ():
        balancer.services[service.listen_port] = _new_service(balancer, service)
    for target in body.targets or ():
        _check_target(call, balancer, target)
        balancer.targets[target.key] = target.use_private_ip
    call.project.add(balancer)
    action = call.start("create_load_balancer", [balancer], undo=lambda: call.project.remove(balancer))
    return {"load_balancer": view(call, balancer), **actions.answer(action)}


@route("DELETE", "/load_balancers/{id}")
def delete_load_balancer(call: Call) -> Json:
    balancer = call.deletable(LoadBalancer)
    call.project.remove(balancer)
    action = call.start("delete_load_balancer", [balancer], undo=lambda: call.project.put_back(balancer))
    return actions.answer(action)


@route("POST", "/load_balancers/{id}/actions/add_service")
def add_service(call: Call, body: NewService) -> Json:
    balancer = call.unlocked(LoadBalancer)
    service = _new_service(balancer, body)
    return _change(call, "add_service", lambda: balancer.services.update({body.listen_port: service}))


@route("POST", "/load_balancers/{id}/actions/update_service")
def update_service(call: Call, body: UpdateService) -> Json:
    balancer = call.unlocked(LoadBalancer)
    merged = asdict(_existing_service(balancer, body.listen_port)) | body.model_dump(exclude_none=True)
    service = _service(NewService.model_validate(merged))
    return _change(call, "update_service", lambda: balancer.services.update({body.listen_port: service}))


@route("POST", "/load_balancers/{id}/actions/delete_service")
def delete_service(call: Call, body: ListenPort) -> Json:
    balancer = call.unlocked(LoadBalancer)
    _existing_service(balancer, body.listen_port)
    return _change(call, "delete_service", lambda: balancer.services.pop(body.listen_port))


@route("POST", "/load_balancers/{id}/actions/add_target")
def add_target(call: Call, body: NewTarget) -> Json:
    balancer = call.unlocked(LoadBalancer)
    _check_target(call, balancer, body)
    return _change(call, "add_target", lambda: balancer.targets.update({body.key: body.use_private_ip}))


@route("POST", "/load_balancers/{id}/actions/remove_target")
def remove_target(call: Call, body: Reference) -> Json:
    balancer = call.unlocked(LoadBalancer)
    if body.key not in balancer.targets:
        raise ApiError("not_found", f"{body.key} is not a target")
    return _change(call, "remove_target", lambda: balancer.targets.pop(body.key, None))


@route("POST", "/load_balancers/{id}/actions/change_algorithm")
def change_algorithm(call: Call, body: Algorithm) -> Json:
    balancer = call.unlocked(LoadBalancer)
    return _change(call, "change_algorithm", lambda: setattr(balancer, "algorithm", body.type))


@route("POST", "/load_balancers/{id}/actions/change_type")
def change_type(call: Call, body: NewType) -> Json:
    balancer = call.unlocked(LoadBalancer)
    wanted = catalogue.named(LOAD_BALANCER_TYPES, "load_balancer_type", body.load_balancer_type)
    targets = len(wiring.backends(call.project, balancer))
    if len(balancer.services) > wanted.max_services or targets > wanted.max_targets:
        raise ApiError("invalid_load_balancer_type", f"{wanted.name} is too small for this load balancer")
    return _change(call, "change_load_balancer_type", lambda: setattr(balancer, "type", wanted))


@route("POST", "/load_balancers/{id}/actions/attach_to_network")
def attach_to_network(call: Call, body: networks.Attachment) -> Json:
    balancer = call.unlocked(LoadBalancer)
    if balancer.private:
        raise ApiError("load_balancer_already_attached", "the load balancer is already on a network")
    return networks.attach(call, balancer, body)


@route("POST", "/load_balancers/{id}/actions/detach_from_network")
def detach_from_network(call: Call, body: networks.Detachment) -> Json:
    balancer = call.unlocked(LoadBalancer)
    if body.network in balancer.private and any(balancer.targets.values()):
        raise ApiError("resource_in_use", "some targets are reached through this network")
    return networks.detach(call, balancer, body.network)


@route("POST", "/load_balancers/{id}/actions/enable_public_interface")
def enable_public_interface(call: Call) -> Json:
    balancer = call.unlocked(LoadBalancer)
    return _change(call, "enable_public_interface", lambda: setattr(balancer, "public_interface", True))


@route("POST", "/load_balancers/{id}/actions/disable_public_interface")
def disable_public_interface(call: Call) -> Json:
    balancer = call.unlocked(LoadBalancer)
    if not balancer.private:
        raise ApiError("load_balancer_not_attached_to_network", "it would have no interface at all")
    if not all(balancer.targets.values()):
        raise ApiError("targets_without_use_private_ip", "some targets are reached at public addresses")
    return _change(call, "disable_public_interface", lambda: setattr(balancer, "public_interface", False))
