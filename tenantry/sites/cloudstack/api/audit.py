"""Reads each tenant's project for `audit`, and tries its controllers' keys with calls that change nothing."""

from collections.abc import Iterator, Mapping, Sequence
from uuid import UUID

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import AccessEntry, failed, failures, findings_in, unverified
from tenantry.sites.cloud.api.hosted import endpoint_in_rules
from tenantry.sites.cloud.api.projects import for_each_project
from tenantry.sites.cloud.plan.marks import CA
from tenantry.sites.cloud.plan.workloads import TENANT_NAMESPACE
from tenantry.sites.cloudstack.api import accounts, rows, snapshots
from tenantry.sites.cloudstack.api.client import (
    ACCOUNT_TYPES,
    EVERY_PROJECT,
    CloudStack,
    Row,
    connect,
    read_keys,
)
from tenantry.sites.cloudstack.api.errors import BAD_PARAMETER, NO_ACCESS, NOT_ALLOWED, CloudStackError
from tenantry.sites.cloudstack.api.project import visible_projects
from tenantry.sites.cloudstack.diagnose import audit as judge
from tenantry.sites.cloudstack.diagnose.audit import AccountFacts, KeyFacts, RoleRule
from tenantry.sites.cloudstack.plan import marks, ownership
from tenantry.sites.cloudstack.plan.model import CloudStackTenant, project_of
from tenantry.sites.cloudstack.plan.roles import CONTROLLERS, CSI_NODE
from tenantry.sites.cloudstack.plan.snapshot import Marked
from tenantry.sites.cloudstack.plan.workloads import drivers_of
from tenantry.sites.cloudstack.settings import CloudStackSettings
from tenantry.sites.reports import Audit, GrantedSecret, SiteReport

# Any user may call these, unless its role says otherwise. The last is open to a role that has no rule for it.
_PROBES: Mapping[str, Mapping[str, object]] = {
    **{each: {} for each in ("listAccounts", "listProjects", "listZones", "listVolumes", "listNetworks")},
    "getUserKeys": {"id": str(UUID(int=0))},
}


def audit(site: CloudStackSettings, tenants: Sequence[CloudStackTenant]) -> SiteReport[Audit]:
    unchecked = unverified("not-checked", "its project")
    try:
        api = connect(site)
        projects = [*map(rows.marked, visible_projects(api))]
    except TenantryError as error:
        return SiteReport(findings_in(error), {each.name: Audit([unchecked]) for each in tenants})
    results = for_each_project(tenants, lambda tenant: _audit_tenant(api, tenant, projects))
    audits = {
        name: Audit([*findings_in(each), unchecked]) if isinstance(each, TenantryError) else each
        for name, each in results.items()
    }
    live = {each.owner for each in projects if each.owner and CA in each.labels}
    live |= {name for name, each in audits.items() if each.is_live}
    return SiteReport([*judge.check_secret_keys(api.caller)], audits, sorted(live))


def rules_of(api: CloudStack, role_id: str) -> list[RoleRule] | None:
    """Returns None if the operator may not read them, as a domain admin with the default role may not."""
    try:
        return [
            (row["rule"], row["permission"].lower())
            for row in api.list("listRolePermissions", roleid=role_id)
        ]
    except CloudStackError as error:
        if error.status != NOT_ALLOWED:
            raise
        return None


def _audit_tenant(api: CloudStack, tenant: CloudStackTenant, projects: Sequence[Marked]) -> Audit:
    holdings = snapshots.holdings_of(api, tenant)
    if refusals := failures(
        ownership.check_project(tenant.name, holdings, is_given=bool(project_of(tenant)))
    ):
        return Audit(refusals)
    found = judge.check_project(tenant, holdings)
    if (project := holdings.project) is None or not holdings.network_of(tenant.name):
        return Audit(found)
    found += judge.check_firewalls(tenant, holdings, endpoint_in_rules(tenant))
    neighbour = next((each for each in projects if each.id != project.id), None)
    reach, granted = [], []
    for role, account, key, secret in _keys(api, tenant):
        try:
            facts = _try_key(api.with_key(key, secret), role, account, project, neighbour)
        except CloudStackError as error:
            found.append(failed(error.code, f"the {role} key could not be tried: {error}"))
            continue
        found += judge.check_key(tenant.name, project.name, facts)
        reach.append(AccessEntry(role, (f"the project {project.name}",), CONTROLLERS[role]))
        if role == CSI_NODE and tenant.has_csi:
            release = drivers_of(tenant).node_release
            granted += [GrantedSecret(each, TENANT_NAMESPACE, release) for each in (key, secret)]
    return Audit(found, reach, is_live=True, granted=granted)


def _keys(api: CloudStack, tenant: CloudStackTenant) -> Iterator[tuple[str, AccountFacts | None, str, str]]:
    """Yields each key that works for the tenant's controllers, with its role and what its account is."""
    if project_of(tenant):
        for role, pair in tenant.site.grant(tenant.name).keys.by_role().items():
            yield role, None, *read_keys(pair, f"the {role} key of {tenant.name}")
        return
    for role, account in accounts.all_own(api, tenant.name).items():
        joined = api.list("listProjects", account=account["name"], domainid=account["domainid"])
        facts = AccountFacts(
            type=ACCOUNT_TYPES.get(account["accounttype"], "domain-admin"),
            rules=rules_of(api, account["roleid"]),
            projects=[row["name"] for row in joined],
        )
        for user in account["user"]:
            if (keys := api.get("getUserKeys", id=user["id"]).get("userkeys", {})).get("secretkey"):
                yield role, facts, keys["apikey"], keys["secretkey"]


def _try_key(
    api: CloudStack, role: str, account: AccountFacts | None, project: Marked, neighbour: Marked | None
) -> KeyFacts:
    def vms_in(project_id: str, **parameters: object) -> list[Row]:
        return api.within(project_id).list("listVirtualMachines", **parameters)

    own = vms_in(project.id, userdata=True)
    # Outside projects, in all of which it is a member, and in one of which it must not be.
    seen = [
        *api.get("listVirtualMachines", listall=True).get("virtualmachine", ()),
        *vms_in(EVERY_PROJECT, listall=True),
    ]
    if neighbour and not _is_refused(api, "listVirtualMachines", {"projectid": neighbour.id}, NO_ACCESS):
        seen += vms_in(neighbour.id)
    probes = (each for each in _PROBES if each not in CONTROLLERS[role])
    return KeyFacts(
        role=role,
        account=account,
        unrefused=[each for each in probes if not _is_refused(api, each, _PROBES[each], NOT_ALLOWED)],
        foreign_vms=sorted({row["name"] for row in seen if row.get("projectid") != project.id}),
        readable_configs=sorted(
            row["name"] for row in own if row.get("userdata") not in (None, "", marks.NO_USER_DATA)
        ),
    )


def _is_refused(api: CloudStack, command: str, parameters: Mapping[str, object], status: int) -> bool:
    try:
        api.get(command, **parameters)
    except CloudStackError as error:
        # A call gets as far as its parameters only if it is allowed.
        if error.status not in (status, BAD_PARAMETER):
            raise
        return error.status == status
    return False
