"""Asks Proxmox what a login may do. This comes first, since every other answer is filtered by it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from clients.sites.proxmox.api import Proxmox, ProxmoxError, login_for, side_by_side
from fleet.errors import TenantryError
from fleet.findings import Finding
from fleet.sites.proxmox import privileges
from fleet.sites.proxmox.layout import Segment, layout_for
from fleet.sites.proxmox.privileges import Account, AclEntry, Need, Reach, Rights
from fleet.sites.proxmox.refusals import missing_privilege
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.tenant import Tenant


def needs_of(api: Proxmox, site: ProxmoxSettings, tenants: Sequence[Tenant[ProxmoxSettings]]) -> list[Need]:
    needs = privileges.site_needs(site, sorted(row["node"] for row in api.get("/nodes")))
    for tenant in tenants:
        needs += privileges.tenant_needs(tenant.name, layout_for(site, tenant.name, tenant.spec.id).segment)
    if not (tenants or site.network.vnet):
        needs.append(privileges.network_need(Segment(site.network.bridge)))
    return list(dict.fromkeys(needs))


def read_rights(api: Proxmox, needs: Iterable[Need]) -> Rights:
    def held(path: str) -> frozenset[str]:
        return frozenset(api.get("/access/permissions", path=path).get(path, ()))

    paths = sorted({path for need in needs for path in (need.path, need.right.path)})
    roles = {
        row["roleid"]: frozenset(filter(None, row.get("privs", "").split(",")))
        for row in api.get("/access/roles")
    }
    return Rights(api.principal, dict(zip(paths, side_by_side(held, paths), strict=True)), roles)


def gaps(api: Proxmox, rights: Rights, needs: Sequence[Need]) -> list[Finding]:
    if not any(map(rights.lacking, needs)):
        return []
    return list(privileges.gaps(replace(rights, acl=read_acl(api)), needs))


def read_acl(api: Proxmox) -> tuple[AclEntry, ...]:
    return tuple(
        AclEntry(row["path"], row["type"], row["ugid"], row["roleid"], bool(row.get("propagate", 1)))
        for row in api.get("/access/acl")
    )


def accounts(api: Proxmox, users: Iterable[str]) -> dict[str, Account]:
    """Those of the users that exist."""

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
    """A right can be taken away in the middle of a run, and the plugin then quotes only the status line."""
    refusals = [line for line in failure.splitlines() if re.search(r"HTTP 403|Permission check failed", line)]
    named = filter(None, (missing_privilege(line, tenant.name) for line in refusals))
    remedies = [f"Proxmox refused a request for want of {each}." for each in dict.fromkeys(named)]
    if refusals:
        with suppress(TenantryError):
            api = Proxmox(login_for(tenant.site))
            needs = needs_of(api, tenant.site, [tenant])
            remedies += map(str, gaps(api, read_rights(api, needs), needs))
    return remedies
