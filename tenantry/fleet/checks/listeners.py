"""Checks a tenant's `listeners`. Each kind of site adds what it alone cannot do."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from typing import Any

from tenantry.fleet.findings import Finding, Location, invalid_field
from tenantry.fleet.schema.dns import API_LABEL
from tenantry.fleet.schema.firewall import Opening, Openings
from tenantry.fleet.schema.listeners import ListenerPort
from tenantry.fleet.tenant import Tenant


def check_listeners(tenant: Tenant[Any]) -> Iterator[Finding]:
    yield from _check_labels(tenant)
    yield from _check_ports(tenant)
    if tenant.spec.listeners and not tenant.site.has_load_balancers:
        yield from _check_metallb(tenant)


def check_range(tenant: Tenant[Any], first: IPv4Address, last: IPv4Address) -> Iterator[Finding]:
    """Checks that MetalLB's range has an address for each listener."""
    wanted, size = len(tenant.spec.listeners), int(last) - int(first) + 1
    if wanted > size:
        yield invalid_field(
            ("listeners",),
            f"{wanted} listeners need an address each, but {first}-{last} has {size}; put several ports on "
            "one listener, or ask the operator for a longer `loadBalancers` range",
        )


def check_firewall(tenant: Tenant[Any], granted: Sequence[Openings]) -> Iterator[Finding]:
    """Finds the ports that nobody could reach. Without `firewall.ingress`, load balancers are open to all."""
    if (own := tenant.spec.firewall.ingress) is None:
        return
    rules = [*own, *(rule for openings in granted for rule in openings.ingress or ())]
    for location, port in _ports_of(tenant):
        if not any(_lets_in(rule, port) for rule in rules):
            rule = f"{{cidr: 0.0.0.0/0, protocol: {port.protocol}, ports: {port.port}}}"
            yield invalid_field(
                (*location, "port"), f"no rule of `firewall.ingress` lets it in; add one, such as {rule}"
            )


def _lets_in(rule: Opening, port: ListenerPort) -> bool:
    if rule.ports is None:
        return rule.protocol in (None, port.protocol)
    is_listed = any(first <= port.port <= last for first, last in rule.ports)
    return is_listed and (rule.protocol or "tcp") == port.protocol


def _ports_of(tenant: Tenant[Any]) -> Iterator[tuple[Location, ListenerPort]]:
    for key, listener in tenant.spec.listeners.items():
        for index, port in enumerate(listener.ports):
            yield ("listeners", key, "ports", index), port


def _check_labels(tenant: Tenant[Any]) -> Iterator[Finding]:
    holders = {API_LABEL: "the Kubernetes API"}
    for key, listener in tenant.spec.listeners.items():
        label = listener.name or key
        if label in holders:
            yield invalid_field(
                ("listeners", key, "name") if listener.name else ("listeners", key),
                f"in DNS, {label} is the name of {holders[label]}; set another `name`",
            )
        holders.setdefault(label, f"listener {key}")


def _check_ports(tenant: Tenant[Any]) -> Iterator[Finding]:
    seen = set()
    for location, port in _ports_of(tenant):
        if (identity := (location[1], port.protocol, port.port)) in seen:
            yield invalid_field(
                (*location, "port"),
                f"this listener has {port.protocol} port {port.port} already; list all its pools there",
            )
        seen.add(identity)
        for pool in port.pools:
            if pool not in tenant.pools:
                yield invalid_field(
                    (*location, "pools"), f"there is no pool {pool}; choose from {', '.join(tenant.pools)}"
                )


def _check_metallb(tenant: Tenant[Any]) -> Iterator[Finding]:
    site = tenant.spec.site
    if not tenant.settings.load_balancer:
        yield invalid_field(
            ("listeners",), f"MetalLB serves them on site {site}; remove `loadBalancer: false`"
        )
    for location, port in _ports_of(tenant):
        if port.proxy_protocol:
            yield invalid_field(
                (*location, "proxyProtocol"),
                f"MetalLB, which serves listeners on site {site}, has no PROXY protocol; remove this",
            )
