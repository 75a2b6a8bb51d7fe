"""What the files alone show to be wrong with a CloudStack site or tenant."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, Location, invalid_field
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.schema.firewall import Opening
from tenantry.fleet.schema.tenant_file import location_of
from tenantry.fleet.schema.values import GIB, format_size
from tenantry.sites.cloud.plan import file_checks
from tenantry.sites.cloudstack.plan import firewall, marks
from tenantry.sites.cloudstack.plan.model import CloudStackTenant, project_of
from tenantry.sites.cloudstack.plan.roles import CSI_NODE, key_roles
from tenantry.sites.cloudstack.settings import CloudStackSettings
from tenantry.sites.credentials import place_of
from tenantry.sites.plans import Claim

# The default of the global setting network.guest.cidr.limit.
SHORTEST_PREFIX = 22
# Talos's image for this platform nearly fills it, and no root disk can be smaller than its template.
_LEAST_DISK = 11 * GIB
CANNOT_ROTATE = (
    "Tenantry makes no keys for an existing project; make new ones, put them in place of the tenant's "
    "`keys`, run `up`, and then revoke the old ones"
)
_NO_CSI = (
    "CloudStack's CSI node plugin needs an API key inside the cluster, which the operator has not allowed "
    "with the site's `csiNodeKey`"
)


def check_site(site: CloudStackSettings) -> Iterator[Finding]:
    if site.limits.model_fields_set:
        yield invalid_field(
            ("limits",), "paces the work on Proxmox; for a project's limits use `quota` and `volumes`"
        )
    seen: dict[str, str] = {}
    for name, grant in site.tenants.items():
        for role, pair in grant.keys.by_role().items():
            holder = f"the {role} key of {name}"
            if (first := seen.setdefault(place_of(pair.secret_key), holder)) != holder:
                yield invalid_field(
                    ("tenants", name, "keys", _field_of(role)),
                    f"is also {first}; give each controller the key of an account of its own",
                )


def site_warnings(site: CloudStackSettings) -> Iterator[tuple[Location, str]]:
    places: list[Location] = [(), *(("tenants", name) for name in site.tenants)]
    for place, network in zip(
        places, [site.network, *(each.network for each in site.tenants.values())], strict=True
    ):
        if network and network.prefixlen < SHORTEST_PREFIX:
            yield (
                (*place, "network"),
                f"CloudStack refuses a network larger than a /{SHORTEST_PREFIX}, unless its root admin has "
                "lowered network.guest.cidr.limit",
            )


def check_tenant(tenant: CloudStackTenant) -> Iterator[Finding]:
    """Says why the site cannot hold the tenant."""
    yield from file_checks.check_tenant(tenant, "CloudStack")
    yield from file_checks.refuse_static_pools(tenant, "CloudStack")
    if tenant.spec.csi and not tenant.site.offers_csi(tenant.name):
        yield invalid_field(("csi",), f"{_NO_CSI}; ask for that, or set `csi: false`")
    given = tenant.site.grant(tenant.name).keys.by_role()
    if project_of(tenant) and (
        missing := [_field_of(role) for role in key_roles(tenant) if role not in given]
    ):
        yield invalid_field(
            ("site",),
            f"its project exists already, so its controllers need keys from the operator: "
            f"{', '.join(missing)} in the site's `tenants.{tenant.name}.keys`; ask for those, or "
            "set `ccm: false`",
        )
    for name, pool in tenant.virtual_pools.items():
        if pool.disk < _LEAST_DISK:
            yield invalid_field(
                (*location_of(name), "disk"),
                f"is less than Talos's template; give at least {format_size(_LEAST_DISK)}",
            )
    yield from _check_listeners(tenant)


def tenant_warnings(tenant: CloudStackTenant) -> Iterator[Finding]:
    if tenant.has_ccm and tenant.settings.csi is not False and not (tenant.has_csi or tenant.spec.csi):
        yield tenant.document.finding(
            ("site",), f"it gets no CSI driver and no volumes: {_NO_CSI}; ask for that, or set `csi: false`"
        )
    if tenant.spec.rotation and project_of(tenant):
        yield tenant.document.finding(("rotation",), f"has no effect: {CANNOT_ROTATE}")
    ports = {each.port for listener in tenant.spec.listeners.values() for each in listener.ports}
    ports |= set() if tenant.is_hosted else {API_PORT}
    api = "" if tenant.is_hosted else f"TCP port {API_PORT} and "
    for index, opening in enumerate(tenant.spec.firewall.ingress or ()):
        if not any(_opens(opening, port) for port in ports):
            yield tenant.document.finding(
                ("firewall", "ingress", index),
                f"has no effect: the nodes have no public address, so only {api}the listeners' ports can be "
                "opened; add a listener, or remove it",
            )


def claims(tenant: CloudStackTenant) -> Iterator[Claim]:
    """Yields what no other tenant may have. Private addresses are not among it: each has its own network."""
    yield file_checks.id_claim(tenant)
    project = project_of(tenant) or marks.project_name(tenant.name)
    yield Claim(
        f"project {project} of site {tenant.spec.site}",
        f"the project {project}",
        ("site",),
        remedy="each tenant needs a project of its own",
    )


def _check_listeners(tenant: CloudStackTenant) -> Iterator[Finding]:
    for key, listener in tenant.spec.listeners.items():
        for index, each in enumerate(listener.ports):
            field = ("listeners", key, "ports", index)
            if each.protocol == "udp":
                yield invalid_field(
                    (*field, "protocol"), "CloudStack's virtual router balances only TCP; remove this port"
                )
            elif tenant.spec.firewall.ingress is not None and not any(
                firewall.sources_for(tenant, each.port)
            ):
                yield invalid_field(
                    (*field, "port"),
                    "`firewall.ingress` lets nobody reach it; add a rule such as "
                    f"{{cidr: 0.0.0.0/0, ports: {each.port}}}",
                )


def _opens(opening: Opening, port: int) -> bool:
    in_range = not opening.ports or any(each.first <= port <= each.last for each in opening.ports)
    return opening.protocol in (None, "tcp") and in_range


def _field_of(role: str) -> str:
    return "csiNode" if role == CSI_NODE else role
