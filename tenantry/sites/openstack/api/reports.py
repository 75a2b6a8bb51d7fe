"""Reads a site for `doctor`, for `audit` and for a bug report. Each project is read by itself."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, failures, findings_in, ok, unverified
from tenantry.sites.cloud.api.hosted import endpoint_in_rules
from tenantry.sites.cloud.api.projects import for_each_project
from tenantry.sites.openstack.api import identity, inventory, snapshots
from tenantry.sites.openstack.api.client import OpenStack
from tenantry.sites.openstack.api.logins import login_of
from tenantry.sites.openstack.api.project import Project, project_of, require_administrator
from tenantry.sites.openstack.diagnose import symptoms
from tenantry.sites.openstack.diagnose.audit import Grants, audit_project
from tenantry.sites.openstack.plan import collections
from tenantry.sites.openstack.plan.collections import IDENTITY, NETWORK
from tenantry.sites.openstack.plan.model import OpenStackTenant
from tenantry.sites.openstack.plan.snapshot import Row
from tenantry.sites.openstack.settings import OpenStackSettings
from tenantry.sites.reports import Audit, Diagnosis, SiteDescription, SiteReport


def diagnose(site: OpenStackSettings, tenants: Sequence[OpenStackTenant]) -> SiteReport[Diagnosis]:
    results = for_each_project(
        tenants, lambda each: symptoms.diagnose(each, snapshots.observe(each, to_write=True))
    )
    unchecked = unverified("not-checked", "its servers, until its project can be read")
    of_site, live = _check_site(site, results)
    found = {
        name: Diagnosis([*(own for own in findings_in(each) if own not in of_site), unchecked])
        if isinstance(each, TenantryError)
        else each
        for name, each in results.items()
    }
    return SiteReport(of_site, found, {*live, *(name for name in found if found[name].is_live)})


def audit(site: OpenStackSettings, tenants: Sequence[OpenStackTenant]) -> SiteReport[Audit]:
    results = for_each_project(tenants, _audit_tenant)
    projects = {name: each[0] for name, each in results.items() if isinstance(each, tuple) and each[0]}
    audits = {}
    for name, result in results.items():
        if isinstance(result, TenantryError):
            audits[name] = Audit([*findings_in(result), unverified("not-checked", "its project")])
        # The project itself shows this only once one of the two is live, and only to the other.
        elif others := [each for each in projects if each != name and projects[each] == result[0]]:
            problem = f"{', '.join(others)} has a login of the same project; give each its own"
            audits[name] = Audit([failed("project-shared", problem)], is_live=result[1].is_live)
        else:
            audits[name] = result[1]
    of_site, live = _check_site(site, results)
    return SiteReport(failures(of_site), audits, {*live, *(name for name in audits if audits[name].is_live)})


def describe(site: OpenStackSettings) -> SiteDescription:
    shape = {
        "Login": "clouds.yaml" if site.clouds_file else "application credential",
        "Projects": "made by Tenantry" if site.has_login else "given",
        "Load balancer provider": site.load_balancer_provider or "the cloud's default",
        "Image import": site.image_import,
        "Anti-affinity": site.anti_affinity,
    }
    private = dict.fromkeys(site.tenants, "tenant") | dict.fromkeys(site.locations, "zone")
    with suppress(TenantryError):
        access = OpenStack(login_of(site, "" if site.has_login else next(iter(site.tenants)))).access
        shape["Services"] = ", ".join(sorted(access.endpoints))
        hosts = (urlsplit(url).hostname for url in (access.auth_url, *access.endpoints.values()))
        private |= dict.fromkeys(filter(None, hosts), "host") | {access.region: "region"}
    return SiteDescription("OpenStack", shape, private)


def _check_site(site: OpenStackSettings, results: Mapping[str, object]) -> tuple[list[Finding], list[str]]:
    """Returns the site's own findings, and every tenant that is live on it."""
    if not site.has_login:
        read = sum(not isinstance(each, TenantryError) for each in results.values())
        if results and not read:
            return [
                failed("site-unreadable", "no tenant's project can be used; each tenant's findings say why")
            ], []
        return [ok("connection", f"the cloud answers for {read} of {len(results)} tenants")], []
    try:
        require_administrator(api := OpenStack(login_of(site)))
        live = [*inventory.read_site(site).tenants]
    except TenantryError as error:
        return findings_in(error), []
    return list(symptoms.check_catalog(api.access)), live


def _audit_tenant(tenant: OpenStackTenant) -> tuple[str, Audit]:
    """Returns the id of the tenant's project, and its audit."""
    if (project := project_of(tenant)) is None:
        return "", Audit([ok("project", "it has no project yet")])
    contents = snapshots.contents_of(project, [*collections.MADE, collections.VOLUMES])
    return project.id, audit_project(
        tenant, project.api.access, contents, _grants_of(project), endpoint_in_rules(tenant)
    )


def _grants_of(project: Project) -> Grants:
    api = project.api
    shares = api.list(NETWORK, "/rbac-policies", "rbac_policies", project_id=project.id)
    if project.made is None:
        return Grants(project.id, api.token["project"]["name"], shares=shares)

    def assignments(**filters: str) -> list[Row]:
        return api.list(
            IDENTITY, "/role_assignments", "role_assignments", effective=1, include_names=1, **filters
        )

    user = identity.user_of(project)
    return Grants(
        project.id,
        project.made.name,
        shares=shares,
        user_id=user.id if user else "",
        assignments=[
            *assignments(**{"scope.project.id": project.id}),
            *(assignments(**{"user.id": user.id}) if user else ()),
        ],
        user_roles=identity.roles_of(project, user) if user else (),
    )
