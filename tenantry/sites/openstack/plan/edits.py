"""What an edit of the files does to the tenant's record, and which edits a live cluster cannot take."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.cloud.plan import edits
from tenantry.sites.cloud.plan.marks import Labels
from tenantry.sites.openstack.plan import collections, names
from tenantry.sites.openstack.plan.collections import OCTAVIA
from tenantry.sites.openstack.plan.model import OpenStackTenant
from tenantry.sites.openstack.plan.record import Endpoint, ProjectMark, Record, record_in
from tenantry.sites.openstack.plan.snapshot import Contents, Snapshot

CANNOT_ROTATE = (
    "its login is a restricted application credential, which can make no other; put a new one in its "
    "place, run `up`, and then delete the old one"
)


def next_record(tenant: OpenStackTenant, snapshot: Snapshot, *, rotates: bool) -> Record:
    before, access = record_in(snapshot.contents), snapshot.access
    mark = edits.next_mark(tenant, before.mark if before else None, _servers_labels(snapshot.contents))
    if snapshot.project and not mark.ca:
        mark = replace(mark, ca=ProjectMark.of(snapshot.project).ca)
    makes_project = bool(tenant.site.project_name_of(tenant.name))
    # An application credential keeps the roles that it was made with.
    asked = [tenant.settings.rotation, *(sorted(tenant.site.roles) if makes_project else ())]
    rotation = hashlib.sha256(" ".join(asked).encode()).hexdigest()[:8]
    makes_credentials = makes_project or not access.is_restricted
    return Record(
        mark,
        _endpoint_in_use(snapshot.contents) or _endpoint_wanted(tenant, snapshot),
        generation=before.generation + (rotates or rotation != before.rotation) if before else 0,
        rotation=rotation,
        # A pull request's preview may hold a lesser login than the run that follows it.
        makes_credentials=before.makes_credentials if before and tenant.is_unreviewed else makes_credentials,
    )


def check_edits(
    tenant: OpenStackTenant, record: Record, external_network: str, snapshot: Snapshot
) -> Iterator[Finding]:
    contents, site = snapshot.contents, tenant.site
    fixed: dict[str, tuple[object, object]] = {}
    if subnet := contents.own(collections.SUBNETS).get(tenant.name):
        fixed["network"] = subnet.row["cidr"], str(site.network_of(tenant.name))
    if address := next(iter(contents.own(collections.FLOATING_IPS).values()), None):
        live = address.row["floating_network_id"]
        if live != external_network:
            fixed["externalNetwork"] = snapshot.external_networks.get(live, live), site.external_network
    if site.octavia is not None:
        fixed["octavia"] = str(record.endpoint == "octavia").lower(), str(site.octavia).lower()
    balancers = contents.own(collections.LOAD_BALANCERS)
    if balancer := balancers.get(names.endpoint(tenant.name)) or next(iter(balancers.values()), None):
        live = balancer.row["provider"]
        fixed["loadBalancerProvider"] = live, site.load_balancer_provider or live
    before = record_in(contents)
    yield from edits.check_fixed_settings(before.mark if before else record.mark, record.mark, fixed)
    yield from edits.check_control_plane(tenant, _servers_labels(contents), contents.own(collections.PORTS))
    if record.endpoint == "octavia" and OCTAVIA not in snapshot.access.endpoints:
        use = "it uses Octavia" if tenant.is_hosted else "its endpoint is a load balancer"
        yield failed(
            "service-missing",
            f"{use}, but the catalog has no Octavia in this region; have that put back, or for a new "
            "tenant, remove `octavia: true`",
        )
    if record.endpoint == "octavia" and contents.lacks_octavia_role:
        yield failed(
            "service-missing",
            "Octavia refuses its login, which may need the role load-balancer_member; have that granted, "
            "or set the site's `octavia: false`",
        )


def _endpoint_in_use(contents: Contents) -> Endpoint | None:
    if before := record_in(contents):
        return before.endpoint
    if names.vip_port(contents.tenant) in contents.own(collections.PORTS):
        return "vip"
    return "octavia" if contents.own(collections.LOAD_BALANCERS) else None


def _endpoint_wanted(tenant: OpenStackTenant, snapshot: Snapshot) -> Endpoint:
    asked = tenant.site.octavia
    return "octavia" if asked or (asked is None and OCTAVIA in snapshot.access.endpoints) else "vip"


def _servers_labels(contents: Contents) -> dict[str, Labels]:
    return {node: each.labels for node, each in contents.own(collections.SERVERS).items()}
