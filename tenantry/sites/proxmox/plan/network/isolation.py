"""Finds where the files, or the site, conflict with the firewall's rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from ipaddress import IPv4Network
from itertools import takewhile

from tenantry.fleet.findings import (
    Finding,
    failed,
    invalid_field,
    ok,
    unverified,
    warning,
)
from tenantry.fleet.plan import external_services
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.schema.firewall import Opening
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network import firewall, records
from tenantry.sites.proxmox.plan.network.firewall_rules import Networks, Rule, lets_out, span, spans
from tenantry.sites.proxmox.plan.snapshot import Snapshot, Survey
from tenantry.sites.proxmox.settings import ProxmoxSettings

NOT_ISOLATED = "network not isolated"
SWITCH_ON = "pvesh set /cluster/firewall/options --enable 1"
LOCKOUT = (
    "It also starts the hosts' own firewall, which by default lets in only the hosts' subnet: first allow "
    "your own, the runner's and the management cluster's address, or add --policy_in ACCEPT"
)
_NARROW_IT = "narrow it, since it comes before the isolation"
_ISOLATION_REMEDY = (
    "the site isolates its tenants, and only fleet.yaml can make an exception; remove it, or ask the operator"
)


def check_tenant_file(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Finding]:
    """Reports what a tenant's file asks for that the isolation would block anyway."""
    site, spec = tenant.site, tenant.spec
    if not site.firewall.isolate:
        return
    if "dns" in spec.model_fields_set and not spec.dns:
        yield invalid_field(
            ("dns",), "an isolated tenant cannot use the hosts' name servers; name some, or leave this out"
        )
    if spec.model_fields_set & {"dns", "ntp", "proxy", "registry_mirrors"}:
        rules = firewall.rules(tenant, layout, {})
        for server in external_services.named_in(spec):
            if server.address and not lets_out(rules, server.address, server.protocol, server.port):
                yield invalid_field(
                    (server.field,), f"the nodes could not reach {server.host}: {_ISOLATION_REMEDY}"
                )
    for field, closed in (("ingress", firewall.neighbours), ("egress", firewall.out_of_bounds)):
        openings = getattr(spec.firewall, field) or ()
        is_closed = _test_for_within(closed(site) if openings else ())
        for index, opening in enumerate(openings):
            granted: list[Opening] = [
                *(getattr(site.firewall, field) or ()),
                *(getattr(site.grant(tenant.name).firewall, field) or ()),
            ]
            own = (*span(layout.own_addresses[0], layout.last), *spans(layout.chosen_spans))
            exempt = (*own, *(each for rule in granted for each in rule.cidr))
            for network in opening.cidr:
                if is_closed(network) and not any(map(network.overlaps, exempt)):
                    yield invalid_field(
                        ("firewall", field, index, "cidr"),
                        f"{network} would stay closed: {_ISOLATION_REMEDY}",
                    )


def check_site(site: ProxmoxSettings, survey: Survey) -> Iterator[Finding]:
    """Warns about the site's settings under which the rules would not keep a tenant from the hosts."""
    if not survey.firewall_is_on:
        problem = f"{NOT_ISOLATED}: the datacenter firewall is off, so no VM's rules take effect"
        yield warning("not-isolated", f"{problem}. This switches it on. {LOCKOUT}.", SWITCH_ON)
    if not survey.filters_arp:
        problem = (
            f"{NOT_ISOLATED}: the datacenter's ebtables option is off, so a VM can claim any address by ARP"
        )
        yield warning("not-isolated", f"{problem}. To switch it on:", SWITCH_ON.replace("enable", "ebtables"))
    closed = firewall.out_of_bounds(site)
    addresses = sorted({address for host in survey.hosts for address in host.addresses})
    if site.firewall.isolate and (
        exposed := [a for a in addresses if not _is_within(IPv4Network(a), closed)]
    ):
        problem = f"{NOT_ISOLATED}: tenants can reach the hosts at {', '.join(map(str, exposed))}"
        yield warning("not-isolated", f"{problem}; add the hosts' networks to the site's `firewall.blocked`")


def exceptions(tenant: Tenant[ProxmoxSettings], rules: Sequence[Rule], survey: Survey) -> Iterator[Finding]:
    """Reports the hosts and other tenants that the rules ahead of the isolation let this tenant reach."""
    if tenant.site.firewall.isolate:
        others = {name: spans(records.spans_of(each)) for name, each in _others(tenant, survey)}
        yield from _openings(rules, survey, others, "an `egress` rule in fleet.yaml", _NARROW_IT)


def further_exceptions(tenant: Tenant[ProxmoxSettings], layout: Layout, survey: Survey) -> Iterator[Finding]:
    """Reports the hosts and other tenants that this one can reach over its further networks."""
    for name in records.networks_in_use(tenant) if tenant.site.firewall.isolate else ():
        block = layout.networks[name]
        attached = ((other, records.attachments_of(ledger)) for other, ledger in _others(tenant, survey))
        others = {
            other: span(*each[name].addresses) for other, each in attached if name in each and block.flat
        }
        # Nothing is routed, so a rule opens only what is in the subnet.
        rules = [
            replace(rule, peers=tuple(_within(rule.peers, block.subnet)))
            for rule in firewall.further_rules(tenant.site, name, block)
        ]
        remedy = f"list only what it needs in the site's `networks.{name}.firewall.egress`"
        yield from _openings(rules, survey, others, f"network {name}", remedy)


def _others(tenant: Tenant[ProxmoxSettings], survey: Survey) -> Iterator[tuple[str, Ledger]]:
    return ((name, ledger) for name, ledger in survey.ledgers.items() if name != tenant.name)


def _within(networks: Iterable[IPv4Network], subnet: IPv4Network) -> Iterator[IPv4Network]:
    return (each if each.subnet_of(subnet) else subnet for each in networks if each.overlaps(subnet))


def _openings(
    rules: Sequence[Rule], survey: Survey, others: Mapping[str, Networks], cause: str, remedy: str
) -> Iterator[Finding]:
    hosts = {address: f"host {host.name}" for host in survey.hosts for address in sorted(host.addresses)}
    outgoing = (rule for rule in rules if rule.direction == "out")
    for rule in takewhile(lambda rule: rule.action == "ACCEPT", outgoing):
        reached = [address for address in hosts if any(address in network for network in rule.peers)]
        tenants = [f"tenant {name}" for name, own in others.items() if _overlap(own, rule.peers)]
        if rule.reason == firewall.MANAGES_TENANTS or not (reached or tenants):
            continue
        what = ", ".join([*dict.fromkeys(hosts[address] for address in reached), *tenants][:5])
        is_wide = not rule.ports or any(
            rule.matches(each, "tcp", port) for each in reached for port in (22, 8006)
        )
        if rule.reason == firewall.OWN_CLUSTER:
            yield warning(
                "not-isolated", f"{NOT_ISOLATED}: {what} has an address in the tenant's range; move it"
            )
        elif is_wide:
            yield warning("not-isolated", f"{NOT_ISOLATED}: {cause} opens {what}; {remedy}")
        else:
            numbers = ", ".join("-".join(map(str, dict.fromkeys(each))) for each in rule.ports)
            yield ok("exception", f"as an exception, it may reach {what} on {rule.protocol} {numbers}")


def check_management_access(
    tenant: Tenant[ProxmoxSettings], rules: Sequence[Rule], snapshot: Snapshot
) -> Iterator[Finding]:
    """Refuses rules that would cut off the management cluster.

    If that cluster is itself a tenant, it is isolated like any other unless `managementTenant` names it.
    """
    manager = tenant.site.firewall.management_tenant
    if (
        manager
        and manager != tenant.name
        and access.pool_id(manager) in snapshot.pools
        and manager not in snapshot.ledgers
    ):
        problem = (
            f"the ledger of the management tenant, {manager}, cannot be read, so the rules would shut it out"
        )
        yield failed("ledger-unreadable", f"{problem}; see docs/troubleshooting.md")
    address, settings = snapshot.management_address, tenant.site.firewall
    if not (address and settings.isolate):
        return
    matching = (r for r in rules if r.direction == "in" and r.matches(address, "tcp", API_PORT) and not r.own)
    is_let_in = tenant.is_hosted or next((rule.action for rule in matching), "DROP") == "ACCEPT"
    for name, ledger in snapshot.ledgers.items():
        is_its = any(first <= address <= last for first, last in records.spans_of(ledger))
        # It dials a control plane of machines, but a hosted tenant's workers dial it.
        granted = tenant.site.grant(name).firewall
        is_open = settings.management_tenant == name or (
            granted.ingress if tenant.is_hosted else granted.egress
        )
        if is_its and not (is_let_in and is_open):
            yield failed(
                "management-cut-off",
                f"the management cluster is tenant {name}, which is isolated like any other; set the "
                f"site's `firewall.managementTenant: {name}`, and run: tenantry up {name}",
            )


def check_named_servers(tenant: Tenant[ProxmoxSettings]) -> Iterator[Finding]:
    """Reports the servers that are given by name, which the rules cannot be checked against."""
    names = sorted(
        {server.host for server in external_services.named_in(tenant.settings) if server.address is None}
    )
    if names and tenant.site.firewall.isolate:
        yield unverified(
            "outside-services",
            f"whether the nodes may reach {', '.join(names)}: a name that leads into `firewall.blocked` "
            "needs a rule in the site's `firewall.egress`",
        )


def _overlap(some: Networks, others: Networks) -> bool:
    return any(one.overlaps(other) for one in some for other in others)


def _test_for_within(others: Networks) -> Callable[[IPv4Network], bool]:
    """Returns `_is_within` for many networks, at a cost for each that does not grow with `others`."""
    known, lengths = set(others), {each.prefixlen for each in others}
    return lambda network: any(
        network.supernet(new_prefix=length) in known for length in lengths if length <= network.prefixlen
    )


def _is_within(network: IPv4Network, others: Networks) -> bool:
    return any(network.subnet_of(other) for other in others)
