"""Judges what a tenant can reach in its project, and who can reach its servers.

A tenant holds no token, but its controllers do, and they act on what it writes in its cluster. So all that is
in the project is within its reach: a PersistentVolume can name any volume there.
"""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address

from tenantry.fleet.findings import AccessEntry, Finding, failed, ok, warning
from tenantry.fleet.plan.cluster import TALOS_PORT
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.hetzner.diagnose import firewall_rules
from tenantry.sites.hetzner.plan import labels, ownership
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Labelled, Snapshot
from tenantry.sites.reports import Audit


def audit_project(tenant: HetznerTenant, snapshot: Snapshot, hosted: IPv4Address | None = None) -> Audit:
    if shared := list(ownership.check_project(tenant.name, snapshot)):
        return Audit(shared)
    found = list(_strangers(tenant.name, snapshot)) or [
        ok("project", "its project holds no server, load balancer or volume but its own")
    ]
    is_live = bool(snapshot.network or snapshot.servers_of(tenant.name))
    if not is_live:
        return Audit(found)
    found += list(_firewall(tenant, snapshot, hosted)) or [
        ok("firewall", "every server is behind its firewall, which allows only what the files do")
    ]
    if ANYWHERE in tenant.site.admin_networks:
        message = f"anyone can reach port {TALOS_PORT} of its servers; narrow the site's `adminNetworks`"
        found.append(warning("firewall-open", message))
    holders = ["ccm"] if tenant.has_ccm else []
    holders += ["csi-controller"] if tenant.has_csi else []
    reach = [AccessEntry(each, (f"the project of {tenant.name}",), ("Read & Write",)) for each in holders]
    return Audit(found, reach, is_live=True)


def _strangers(tenant: str, snapshot: Snapshot) -> Iterator[Finding]:
    kinds: dict[str, Sequence[Labelled]] = {
        "server": snapshot.servers,
        "load balancer": snapshot.load_balancers,
        "volume": snapshot.volumes,
    }
    for kind, objects in kinds.items():
        for each in objects:
            if each.owner != tenant:
                yield failed(
                    "foreign-object",
                    f"its token reaches the {kind} {each.name} (id {each.id}), which lacks the label "
                    f"{labels.tenant_selector(tenant)}; move that to another project, or label it if it is "
                    "the tenant's",
                )


def _firewall(tenant: HetznerTenant, snapshot: Snapshot, hosted: IPv4Address | None) -> Iterator[Finding]:
    refresh = f"tenantry up {tenant.name} --refresh"
    firewall = firewall_rules.own_firewall(tenant.name, snapshot.firewalls)
    names = {each.id: each.name for each in snapshot.firewalls}
    for server in snapshot.servers_of(tenant.name).values():
        if not (firewall and firewall.id in server.firewall_ids):
            yield failed("firewall-off", f"server {server.name} is not behind the tenant's firewall", refresh)
        # Hetzner lets through whatever any of a server's firewalls allows.
        for other in sorted({*server.firewall_ids} - {firewall.id if firewall else None}):
            message = (
                f"server {server.name} also has the firewall {names.get(other, other)}; take that off it"
            )
            yield failed("firewall-changed", message)
    for rule in firewall_rules.added(tenant, firewall, snapshot.load_balancers, hosted) if firewall else ():
        yield failed("firewall-changed", f"its firewall has the rule {rule}, which the files lack", refresh)
    outbound = (each for each in (firewall.rules if firewall else ()) if each.direction == "out")
    if firewall and tenant.spec.firewall.egress is not None and not any(outbound):
        yield failed(
            "firewall-changed", "its firewall has no outbound rule, so it lets everything out", refresh
        )
