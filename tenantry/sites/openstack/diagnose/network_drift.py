"""Says how a tenant's security group, floating IPs and load balancers differ from its files."""

from collections.abc import Iterator
from ipaddress import IPv4Address

from tenantry.sites.cloud.plan.firewall import hosted_endpoint
from tenantry.sites.openstack.plan import firewall, names
from tenantry.sites.openstack.plan.collections import (
    FLOATING_IPS,
    LISTENERS,
    LOAD_BALANCERS,
    PORTS,
    SECURITY_GROUPS,
)
from tenantry.sites.openstack.plan.load_balancers import allowed_cidrs, ports_of
from tenantry.sites.openstack.plan.model import OpenStackTenant, public_address
from tenantry.sites.openstack.plan.record import record_in
from tenantry.sites.openstack.plan.snapshot import Contents


def find(tenant: OpenStackTenant, contents: Contents) -> list[str]:
    name = names.security_group(tenant.name)
    if name not in contents.own(SECURITY_GROUPS):
        found = [f"security group {name} is gone"]
    else:
        wanted, live = _rules(tenant, contents)
        found = [f"security group {name} lacks the rule `{each}`" for each in sorted(wanted - live)]
    found += [
        f"listener {key} shuts out {', '.join(sorted(allowed - admitted))}"
        for key, allowed, admitted in _guarded_listeners(tenant, contents)
        if admitted and allowed - admitted
    ]
    return [*found, *openings(tenant, contents), *unguarded_ports(contents), *_endpoints(tenant, contents)]


def openings(tenant: OpenStackTenant, contents: Contents, hosted: IPv4Address | None = None) -> Iterator[str]:
    """Yields what lets more through than the files do."""
    wanted, live = _rules(tenant, contents, hosted)
    for each in sorted(live - wanted):
        yield f"security group {names.security_group(tenant.name)} has the further rule `{each}`"
    for key, allowed, admitted in _guarded_listeners(tenant, contents):
        if not (admitted and admitted <= allowed):
            yield f"listener {key} lets in more than {', '.join(sorted(allowed))}"


def unguarded_ports(contents: Contents) -> Iterator[str]:
    group = contents.own(SECURITY_GROUPS).get(name := names.security_group(contents.tenant))
    for key, port in contents.own(PORTS).items():
        if key != names.vip_port(contents.tenant) and port.row["security_groups"] != [group and group.id]:
            yield f"port {key} is not behind the security group {name} alone"


def _guarded_listeners(
    tenant: OpenStackTenant, contents: Contents
) -> Iterator[tuple[str, set[str], set[str]]]:
    """Yields the key of each that should not be open to anyone, whom it should admit, and whom it does."""
    if tenant.site.keeps_client_addresses:
        return
    for listener, ports in ports_of(tenant, contents.router_addresses).items():
        for port, sources in ports:
            key = f"{names.endpoint(tenant.name, listener)}-{port.protocol}-{port.port}"
            if (found := contents.own(LISTENERS).get(key)) and (allowed := allowed_cidrs(sources)):
                yield key, {*allowed}, {*(found.row.get("allowed_cidrs") or ())}


def _rules(
    tenant: OpenStackTenant, contents: Contents, hosted: IPv4Address | None = None
) -> tuple[set[str], set[str]]:
    """Returns the rules that the files give, and the live ones."""
    group = contents.own(SECURITY_GROUPS).get(names.security_group(tenant.name))
    live = {*firewall.rules_in(group.row)} if group else set()
    address = public_address(contents, names.endpoint(tenant.name))
    endpoint = record.endpoint if (record := record_in(contents)) else "octavia"
    if tenant.is_hosted:
        others = map(firewall.Rule.parse, live - {*firewall.rules_of(tenant, endpoint)})
        address = hosted_endpoint(hosted, (each.peer for each in others if each.direction == "egress"))
    return {*firewall.rules_of(tenant, endpoint, str(address or ""), contents.router_addresses)}, live


def _floating_ip(key: str, contents: Contents) -> Iterator[str]:
    if (address := contents.own(FLOATING_IPS).get(key)) is None:
        yield f"floating IP {key} is gone"
    elif not address.row["port_id"]:
        yield f"floating IP {key} leads nowhere"


def _endpoints(tenant: OpenStackTenant, contents: Contents) -> Iterator[str]:
    has_octavia = (record := record_in(contents)) is not None and record.endpoint == "octavia"
    for node in contents.own(PORTS) if record and record.mark.is_hosted else ():
        yield from _floating_ip(node, contents)
    for listener, ports in ports_of(tenant).items():
        key = names.endpoint(tenant.name, listener)
        yield from _floating_ip(key, contents)
        if has_octavia and key not in contents.own(LOAD_BALANCERS):
            yield f"load balancer {key} is gone"
        elif has_octavia:
            for port, _ in ports:
                if f"{key}-{port.protocol}-{port.port}" not in contents.own(LISTENERS):
                    yield f"load balancer {key} no longer serves port {port.port}"
