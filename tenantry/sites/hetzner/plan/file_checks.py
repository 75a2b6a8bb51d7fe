"""What the files alone show to be wrong with a Hetzner tenant."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, Location, invalid_field
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.fleet.schema.listeners import Listener
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, location_of
from tenantry.sites.cloud.plan import file_checks
from tenantry.sites.credentials import place_of
from tenantry.sites.hetzner.plan import firewall
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.settings import HetznerSettings
from tenantry.sites.plans import ADDRESSES, Claim

NEEDS_DISCOVERY = (
    "needs KubeSpan, and so a discovery service; the operator names one as the site's `discovery`"
)
CANNOT_ROTATE = (
    "Hetzner's API makes no tokens; make one in the console, put it in place of the tenant's, run `up`, and "
    "then delete the old one"
)


def check_site(site: HetznerSettings) -> Iterator[Finding]:
    if site.limits.model_fields_set:
        yield invalid_field(
            ("limits",), "paces the work on Proxmox; for Hetzner's limits use `projectLimits`"
        )
    seen: dict[str, str] = {}
    for name, grant in site.tenants.items():
        if grant.token and (first := seen.setdefault(place_of(grant.token), name)) != name:
            yield invalid_field(
                ("tenants", name, "token"),
                f"{first} has this token too; make a project for each tenant, and give it that one's token",
            )


def check_tenant(tenant: HetznerTenant) -> Iterator[Finding]:
    """Says why the site cannot hold the tenant."""
    yield from _check_token(tenant)
    yield from file_checks.check_tenant(tenant, "Hetzner")
    yield from _check_locations(tenant)
    yield from _check_static_machines(tenant)
    yield from _check_networks(tenant)
    for key, listener in tenant.spec.listeners.items():
        yield from _check_listener(tenant, key, listener)


def tenant_warnings(tenant: HetznerTenant) -> Iterator[Finding]:
    # The fleet's default may be meant for its other sites.
    if tenant.spec.rotation:
        yield tenant.document.finding(("rotation",), f"has no effect: {CANNOT_ROTATE}")
    if tenant.spec.listeners and tenant.spec.firewall.ingress is not None:
        yield tenant.document.finding(
            ("firewall", "ingress"),
            "guards only the servers' own addresses; Hetzner's load balancers have no firewall, so anyone "
            "can reach the listeners",
        )


def claims(tenant: HetznerTenant) -> Iterator[Claim]:
    """Yields what no other tenant may have. Private addresses are not among it: each has its own network."""
    site, number = tenant.site, tenant.spec.id
    yield file_checks.id_claim(tenant)
    if site.has_token_for(tenant.name):
        token = site.token_of(tenant.name, number)
        yield Claim(
            f"token {place_of(token)}",
            f"the project whose token is in {token.env or 'one file'}",
            ("id",),
            remedy="each tenant needs an id, a project and a token of its own",
        )
    for name, pool in tenant.static_pools.items():
        for index, address in enumerate(pool.addresses or ()):
            field: Location = (*location_of(name), "addresses", index)
            yield Claim(ADDRESSES, f"address {address}", field, int(address), int(address))


def _check_token(tenant: HetznerTenant) -> Iterator[Finding]:
    site, name = tenant.site, tenant.name
    if not site.has_token_for(name):
        yield invalid_field(
            ("site",), f"it has no project there; the operator sets the site's `tenants.{name}.token`"
        )
        return
    place = place_of(site.token_of(name, tenant.spec.id))
    for other, grant in site.tenants.items():
        if other != name and grant.token and place_of(grant.token) == place:
            given = tenant.fleet_document.finding(("sites", tenant.spec.site, "tenants", other, "token"), "")
            yield invalid_field(
                ("site",),
                f"{given.file}:{given.line} gives its token to {other} too; the operator changes that, or "
                f"gives {name} another as `tenants.{name}.token`",
            )


def _check_locations(tenant: HetznerTenant) -> Iterator[Finding]:
    site = tenant.site
    for name, pool in tenant.virtual_pools.items():
        if site.location_of(pool) not in site.locations:
            yield invalid_field(
                (*location_of(name), "location"),
                f"site {tenant.spec.site} grants only {', '.join(site.locations)}; use one of those",
            )


def _check_static_machines(tenant: HetznerTenant) -> Iterator[Finding]:
    grant = tenant.site.grant(tenant.name)
    granted = ", ".join(map(str, grant.static)) or "none"
    for name, pool in tenant.static_pools.items():
        field = (*location_of(name), "addresses")
        if name == CONTROL_PLANE:
            yield invalid_field(field, "on Hetzner the control plane is servers; use `count` instead")
            continue
        if pool.addresses and not tenant.site.discovery:
            yield invalid_field(field, f"a static machine {NEEDS_DISCOVERY}")
        for index, address in enumerate(pool.addresses or ()):
            if address == UNALLOCATED or not grant.has_static(address):
                yield invalid_field(
                    (*field, index),
                    f"is not among this tenant's static addresses ({granted}); the operator grants them as "
                    f"the site's `tenants.{tenant.name}.static`",
                )
            elif address in tenant.site.network_of(tenant.name):
                yield invalid_field(
                    (*field, index),
                    "lies in the servers' private network; the operator can give this tenant another as "
                    f"`tenants.{tenant.name}.network`",
                )


def _check_networks(tenant: HetznerTenant) -> Iterator[Finding]:
    settings = tenant.settings
    static = [address for pool in tenant.static_pools.values() for address in pool.addresses or ()]
    for field, inner in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
        if covered := [address for address in static if address in inner]:
            yield invalid_field((field,), f"{inner} has the static machine {covered[0]}; set another range")
    if problem := firewall.size_problem(firewall.rules_of_files(tenant)):
        yield invalid_field(("firewall",), problem)


def _check_listener(tenant: HetznerTenant, key: str, listener: Listener) -> Iterator[Finding]:
    for index, port in enumerate(listener.ports):
        field = ("listeners", key, "ports", index)
        if port.protocol == "udp":
            yield invalid_field(
                (*field, "protocol"),
                "Hetzner's load balancers do not forward UDP; open the port on the nodes with "
                "`firewall.ingress`",
            )
        if static := [name for name in port.pools if name in tenant.static_pools]:
            yield invalid_field(
                (*field, "pools"),
                f"a Hetzner load balancer cannot reach the static pool {static[0]}; name pools of servers",
            )
        elif set(port.pools) != set(listener.ports[0].pools):
            yield invalid_field(
                (*field, "pools"),
                "a Hetzner load balancer sends all its ports to the same pools; move this port to a listener "
                "of its own",
            )
