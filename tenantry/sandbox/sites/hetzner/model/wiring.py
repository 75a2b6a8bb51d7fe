"""Who has which address, where a load balancer sends its traffic, and who can connect to whom."""

from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from tenantry.sandbox.sites.hetzner.model import labels
from tenantry.sandbox.sites.hetzner.model.cloud import Cloud
from tenantry.sandbox.sites.hetzner.model.project import Project
from tenantry.sandbox.sites.hetzner.model.resources import Firewall, LoadBalancer, PrimaryIp, Rule, Server


@dataclass(frozen=True)
class Backend:
    server: Server
    # Where the load balancer dials the server, and which of its own addresses it dials from.
    address: str
    source: str


def servers(cloud: Cloud) -> list[tuple[Project, Server]]:
    return [(project, each) for project in cloud.projects.values() for each in project.servers.values()]


def load_balancers(cloud: Cloud) -> list[tuple[Project, LoadBalancer]]:
    return [
        (project, each) for project in cloud.projects.values() for each in project.load_balancers.values()
    ]


def primary_ip(project: Project, server: Server, version: str = "ipv4") -> PrimaryIp | None:
    assigned = (each for each in project.primary_ips.values() if each.server == server.id)
    return next((each for each in assigned if each.type == version), None)


def public_address(project: Project, server: Server) -> str | None:
    found = primary_ip(project, server)
    return found.ip if found else None


def has_public_interface(project: Project, server: Server) -> bool:
    return any(each.server == server.id for each in project.primary_ips.values())


def server_at(cloud: Cloud, address: str, seen_from: Project | None = None) -> tuple[Project, Server] | None:
    """Finds a server by its public address, or by a private one within the project `seen_from`."""
    for project in cloud.projects.values():
        for each in project.primary_ips.values():
            if each.ip == address and each.server in project.servers:
                return project, project.servers[each.server]
    if seen_from:
        for server in seen_from.servers.values():
            if address in server.private.values():
                return seen_from, server
    return None


def selected(project: Project, reference: int | str) -> list[Server]:
    """Returns the servers that an id or a label selector stands for."""
    if isinstance(reference, int):
        return [project.servers[reference]] if reference in project.servers else []
    return [each for each in project.servers.values() if labels.matches(reference, each.labels)]


def backend(project: Project, balancer: LoadBalancer, server: Server, is_private: bool) -> Backend | None:
    """Returns how the load balancer reaches the server, if it can."""
    if server.location.network_zone != balancer.location.network_zone:
        return None
    if is_private:
        shared = next(iter(balancer.private.keys() & server.private.keys()), None)
        return Backend(server, server.private[shared], balancer.private[shared]) if shared else None
    address = public_address(project, server)
    return Backend(server, address, balancer.ipv4) if address else None


def backends_of(project: Project, balancer: LoadBalancer, target: int | str) -> list[Backend]:
    found = (backend(project, balancer, each, balancer.targets[target]) for each in selected(project, target))
    return [each for each in found if each]


def backends(project: Project, balancer: LoadBalancer) -> list[Backend]:
    """Returns each server that the targets stand for, once, up to the number that the type allows."""
    found = {each.server.id: each for key in balancer.targets for each in backends_of(project, balancer, key)}
    return list(found.values())[: balancer.type.max_targets]


def firewalls_of(project: Project, server: Server) -> list[Firewall]:
    def is_applied(reference: int | str) -> bool:
        if isinstance(reference, int):
            return reference == server.id
        return labels.matches(reference, server.labels)

    return [each for each in project.firewalls.values() if any(map(is_applied, each.applied_to))]


def connects(cloud: Cloud, source: str, dest: str, protocol: str, port: int) -> bool:
    """Says whether a connection gets through. `source` is a public address, and `dest` may be private.

    Firewalls filter only a server's public interface. A private address is reached only from its network.
    """
    sender = server_at(cloud, source)
    balancer = next((each for each in load_balancers(cloud) if each[1].ipv4 == source), None)
    if (owner := sender or balancer) and _shares_a_network(owner[0], owner[1], dest):
        return True
    networks = (each for project in cloud.projects.values() for each in project.networks.values())
    if any(ip_address(dest) in each.ip_range for each in networks):
        return False
    if source == dest:
        return True
    receiver = server_at(cloud, dest)
    may_leave = sender is None or _passes(firewalls_of(*sender), "out", dest, protocol, port)
    return may_leave and (receiver is None or _passes(firewalls_of(*receiver), "in", source, protocol, port))


def _shares_a_network(project: Project, member: Server | LoadBalancer, address: str) -> bool:
    return any(ip_address(address) in project.networks[each].ip_range for each in member.private)


def _passes(firewalls: list[Firewall], direction: str, peer: str, protocol: str, port: int) -> bool:
    rules = [rule for each in firewalls for rule in each.rules if rule.direction == direction]
    # Any firewall closes the way in. The way out stays open until some rule speaks of it.
    is_open = not firewalls if direction == "in" else not rules
    return is_open or any(_allows(each, peer, protocol, port) for each in rules)


def _allows(rule: Rule, peer: str, protocol: str, port: int) -> bool:
    low, _, high = ("1-65535" if rule.port in (None, "any") else str(rule.port)).partition("-")
    has_port = rule.port is None or int(low) <= port <= int(high or low)
    has_peer = any(ip_address(peer) in ip_network(each) for each in rule.peers)
    return rule.protocol == protocol and has_port and has_peer
