"""Judges what a tenant's credentials can reach, and who can reach its project and its servers.

A tenant holds no credential, but its controllers do, and they act on what it writes in its cluster. So all
that is in the project is within its reach: a PersistentVolume can name any volume there.
"""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from tenantry.fleet.findings import AccessEntry, Finding, failed, ok, warning
from tenantry.sites.cloud.plan.firewall import open_to_anyone
from tenantry.sites.cloud.plan.workloads import RELEASES, roles_of
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.openstack.diagnose import network_drift
from tenantry.sites.openstack.plan import collections, names, ownership
from tenantry.sites.openstack.plan.model import OpenStackTenant
from tenantry.sites.openstack.plan.record import record_in
from tenantry.sites.openstack.plan.snapshot import Access, Contents, Row
from tenantry.sites.reports import Audit


@dataclass(frozen=True)
class Grants:
    """Who has been let into a project."""

    project_id: str
    project_name: str
    # Neutron's policies that share its objects with other projects.
    shares: Sequence[Row] = ()
    # Only of a project that Tenantry made: its user, and every role on the project or of that user.
    user_id: str = ""
    assignments: Sequence[Row] = ()
    # The roles that the user was given in the project, without those that they imply.
    user_roles: Collection[str] = ()


def audit_project(
    tenant: OpenStackTenant,
    access: Access,
    contents: Contents,
    grants: Grants,
    hosted: IPv4Address | None = None,
) -> Audit:
    if shared := list(ownership.check_project(contents)):
        return Audit(shared)
    found = [*_strangers(contents), *_shares(grants)] or [
        ok("project", "its project shares no network, and holds no server or volume but its own")
    ]
    record = record_in(contents)
    if not (record or contents.own(collections.SERVERS)):
        return Audit(found)
    excess = [*_roles(grants), *_unlisted_roles(tenant, grants), *_credentials(contents, grants)]
    found += list(dict.fromkeys(excess)) or [
        ok("credentials", "its application credentials are restricted, and reach only its project")
    ]
    refresh = f"tenantry up {tenant.name} --refresh"
    found += [
        *(failed("firewall-off", each, refresh) for each in network_drift.unguarded_ports(contents)),
        *(
            failed("firewall-changed", each, refresh)
            for each in network_drift.openings(tenant, contents, hosted)
        ),
    ] or [ok("firewall", "every port is behind its security group, which allows only what the files do")]
    if ANYWHERE in tenant.site.admin_networks:
        found.append(open_to_anyone(tenant))
    paths = (f"the project {grants.project_name}",)
    reach = [
        AccessEntry(key, paths, tuple(sorted(role["name"] for role in each.row["roles"])))
        for key, each in sorted(contents.own(collections.CREDENTIALS).items())
    ]
    if record and not record.makes_credentials and tenant.has_ccm:
        reach += [
            AccessEntry(RELEASES[role], paths, tuple(sorted(access.roles))) for role in roles_of(tenant)
        ]
        message = (
            "its controllers hold the credential that it was given, since that can make no other; give it a "
            "password or an unrestricted credential, and each gets its own"
        )
        found.append(warning("credential-shared", message))
    return Audit(found, reach, is_live=True)


def _strangers(contents: Contents) -> Iterator[Finding]:
    servers = contents.own(collections.SERVERS).values()
    boot_volumes = {
        volume["id"]
        for each in servers
        for volume in each.row["os-extended-volumes:volumes_attached"]
        if volume["delete_on_termination"]
    }
    others = [
        *(each for each in contents.every(collections.SERVERS) if each.owner != contents.tenant),
        *(
            each
            for each in contents.every(collections.VOLUMES)
            if each.id not in boot_volumes and names.VOLUME_CLUSTER not in each.row["metadata"]
        ),
    ]
    for each in others:
        yield failed("foreign-object", f"its credentials reach {each}, which is not its own; move that out")


def _shares(grants: Grants) -> Iterator[Finding]:
    for each in grants.shares:
        yield failed(
            "not-isolated",
            f"its {each['object_type']} {each['object_id']} is shared with the project "
            f"{each['target_tenant']}",
            f"openstack network rbac delete {each['id']}",
        )


def _roles(grants: Grants) -> Iterator[Finding]:
    for each in grants.assignments:
        user, role, ((scope, target), *_) = each["user"], each["role"]["name"], each["scope"].items()
        if user["id"] != grants.user_id:
            yield warning("foreign-access", f"the user {user['name']} has a role in its project")
        elif target.get("id") != grants.project_id or role == "admin":
            place = " ".join(filter(None, [scope, target.get("name")]))
            yield failed("beyond-scope", f"its user has the role {role} on the {place}; take that away")


def _unlisted_roles(tenant: OpenStackTenant, grants: Grants) -> Iterator[Finding]:
    """A run withdraws only the roles that its state knows of, and a run that failed has recorded none."""
    for role in sorted({*grants.user_roles} - {*tenant.site.roles, "admin"}):
        removal = f"openstack role remove --user {grants.user_id} --project {grants.project_id}"
        yield failed(
            "beyond-scope",
            f"its user has the role {role}, which the site's `roles` lack; take that away",
            f"{removal} {shlex.quote(role)}",
        )


def _credentials(contents: Contents, grants: Grants) -> Iterator[Finding]:
    for each in contents.every(collections.CREDENTIALS):
        if each.owner == contents.tenant and each.row["unrestricted"]:
            yield failed("beyond-scope", f"{each} is unrestricted; delete it, and run `up --refresh`")
        elif grants.user_id and each.owner != contents.tenant:
            yield failed("stray-token", f"its user has {each}, which Tenantry did not make; delete it")
