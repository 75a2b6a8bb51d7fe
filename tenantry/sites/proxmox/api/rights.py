"""Asks Proxmox what a login may do. This comes first, since every other answer is filtered by it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, in_parallel, login_for
from tenantry.sites.proxmox.api.survey import release_in
from tenantry.sites.proxmox.diagnose import privileges
from tenantry.sites.proxmox.diagnose.permission_errors import missing_privilege
from tenantry.sites.proxmox.diagnose.privileges import Account, AclEntry, Need, Reach, Rights
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.layout import Segment, layout_for
from tenantry.sites.proxmox.plan.placement.suitability import BRIDGE_KINDS
from tenantry.sites.proxmox.settings import ProxmoxSettings


def needs_of(api: Proxmox, site: ProxmoxSettings, tenants: Sequence[Tenant[ProxmoxSettings]]) -> list[Need]:
    """Lists the rights that these tenants call for, each with the path where it is used."""
    needs = privileges.site_needs(site, sorted(row["node"] for row in api.get("/nodes")))
    for tenant in tenants:
        needs += privileges.tenant_needs(tenant, layout_for(site, tenant.name, tenant.spec.id))
    if not (tenants or site.network.vnet):
        needs.append(privileges.network_need(Segment(site.network.bridge)))
    own_types = (pool.cpu_type for tenant in tenants for pool in tenant.pools.values() if pool.cpu_type)
    cpus = list(filter(None, map(access.cpu_right, [site.cpu_type, *own_types])))
    if cpus and release_in(api.get("/version")) >= access.FIRST_WITH_CPU_MAPPINGS:
        needs += [Need(cpu, cpu.path) for cpu in cpus]
    return list(dict.fromkeys(needs))


def read_rights(api: Proxmox, needs: Iterable[Need]) -> Rights:
    """Reads the site's roles, and the privileges that the login holds on the path of each need."""

    def held(path: str) -> frozenset[str]:
        return frozenset(api.get("/access/permissions", path=path).get(path, ()))

    paths = sorted({path for need in needs for path in (need.path, need.right.path)})
    roles = {
        row["roleid"]: frozenset(filter(None, row.get("privs", "").split(",")))
        for row in api.get("/access/roles")
    }
    return Rights(api.principal, dict(zip(paths, in_parallel(held, paths), strict=True)), roles)


def may_migrate(api: Proxmox, tenant: str) -> bool:
    """Says whether the provisioner may migrate the tenant's VMs, which it need not.

    The read-only token asks about the provisioner that `site-setup` made. If there is none, its preview
    names a replacement, which is the most that the run can do.
    """
    path = f"/pool/{access.pool_id(tenant)}"
    held = api.get("/access/permissions", path=path).get(path, ())
    if "VM.Allocate" not in held:
        with suppress(ProxmoxError):
            held = api.get("/access/permissions", path=path, userid=access.PROVISIONER).get(path, ())
    return "VM.Migrate" in held


def gaps(api: Proxmox, rights: Rights, needs: Sequence[Need]) -> list[Finding]:
    """Returns a finding, with the command that mends it, for each need that the login does not meet."""
    if not any(map(rights.lacking, needs)):
        return []
    typos = {
        need: found
        for need in needs
        if rights.lacking(need) and (found := _missing_bridge(api, rights, need))
    }
    real = [need for need in needs if need not in typos]
    return [
        *dict.fromkeys(typos.values()),
        *privileges.missing_privileges(replace(rights, acl=read_acl(api)), real),
    ]


def _missing_bridge(api: Proxmox, rights: Rights, need: Need) -> Finding | None:
    """Reports a bridge that does not exist, which would otherwise show as a right to grant."""
    zone, _, bridge = need.right.path.rpartition("/")
    if zone != access.BRIDGES.path or "SDN.Audit" not in rights.held[need.right.path]:
        return None
    hosts = [row["node"] for row in api.get("/nodes") if row["status"] == "online"]
    kinds = {row["iface"]: row["type"] for host in hosts for row in api.get(f"/nodes/{host}/network")}
    bridges = [name for name, kind in kinds.items() if kind in BRIDGE_KINDS]
    if bridge in bridges or not hosts:
        return None
    code = "bridge-wrong-kind" if bridge in kinds else "bridge-missing"
    problem = (
        f"{bridge} is of type {kinds[bridge]}, not a bridge"
        if bridge in kinds
        else f"no host has a bridge {bridge}"
    )
    return failed(code, f"{problem}; {suggestion(bridge, bridges)}")


def read_acl(api: Proxmox) -> tuple[AclEntry, ...]:
    return tuple(
        AclEntry(row["path"], row["type"], row["ugid"], row["roleid"], bool(row.get("propagate", 1)))
        for row in api.get("/access/acl")
    )


def accounts(api: Proxmox, users: Iterable[str]) -> dict[str, Account]:
    """Reads the groups, tokens and reach of those of the users that exist."""

    def reach(principal: str) -> Reach:
        return {
            path: frozenset(held) for path, held in api.get("/access/permissions", userid=principal).items()
        }

    def account(user: str) -> Account | None:
        try:
            found = api.find(f"/access/users/{user}")
        except ProxmoxError as error:
            if error.status != 403:
                raise
            # It has left the controllers' group, which hides its tokens.
            return Account(enabled=True, groups=frozenset(), reach={user: reach(user)})
        if found is None:
            return None
        principals = [user, *(f"{user}!{name}" for name in sorted(found.get("tokens") or ()))]
        groups = frozenset(found.get("groups") or ())
        return Account(bool(found.get("enable", 1)), groups, {each: reach(each) for each in principals})

    return {user: found for user in users if (found := account(user))}


def explain(tenant: Tenant[ProxmoxSettings], failure: str) -> list[str]:
    """Names the privileges behind the 403s in a failed run's output.

    A right can be taken away in the middle of a run, and the plugin then quotes only the status line.
    """
    refusals = [line for line in failure.splitlines() if re.search(r"HTTP 403|Permission check failed", line)]
    named = filter(None, (missing_privilege(line, tenant.name) for line in refusals))
    remedies = [f"Proxmox refused a request for want of {each}." for each in dict.fromkeys(named)]
    if refusals:
        with suppress(TenantryError):
            api = Proxmox(login_for(tenant.site))
            needs = needs_of(api, tenant.site, [tenant])
            remedies += map(str, gaps(api, read_rights(api, needs), needs))
    return remedies
