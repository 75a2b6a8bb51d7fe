"""Looks after a tenant's DNS records from outside a Pulumi run."""

from collections.abc import Callable, Container, Iterator

from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients import secrets
from tenantry.dns import zone_at
from tenantry.dns.zone import Zone
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, failed, findings_in, ok
from tenantry.fleet.plan.dns_names import DnsName, names_of, owner_mark
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.provider.dns_record import DnsRecord
from tenantry.sites.state import StoredResource


def delete_unrecorded(tenant: Tenant[SiteSettings], stored: StoredStack, keep: Container[str]) -> None:
    """Deletes the records that a killed run may have made, and that the state never got."""
    for pending in stored.pending:
        inputs = pending.resource.inputs
        if (pending.action, pending.resource.type) != ("creating", DnsRecord.type_token) or not stored.ca:
            continue
        if inputs["name"] not in keep and (domain := inputs["zone"]["domain"]) in tenant.fleet.dns_zones:
            _zone(tenant, domain).remove(inputs["name"], owner_mark(tenant.name, stored.ca))


def delete_before_destroy(
    tenant: Tenant[SiteSettings], stored: StoredStack, warn: Callable[[str], None]
) -> None:
    """Deletes the tenant's records that its state lacks. A create whose reply was lost leaves one.

    It would lead to an address that is given up, and keep the name from the next cluster.
    """
    for each in names_of(tenant):
        if stored.ca and _stored_record(stored, each.name) is None:
            try:
                _zone(tenant, each.zone).remove(each.name, owner_mark(tenant.name, stored.ca))
            except TenantryError as error:
                warn(f"if {each.name} has a record, delete it by hand: {error}")


def can_be_read(tenant: Tenant[SiteSettings], domain: str, name: str) -> bool:
    """Says for `recover` whether the zone answers. No state must wait for one that does not."""
    try:
        _zone(tenant, domain).entries(name)
    except TenantryError:
        return False
    return True


def findings(tenant: Tenant[SiteSettings], stored: StoredStack) -> Iterator[Finding]:
    """Says for `doctor` whether each of the tenant's names is free, or leads where the last run sent it."""
    for each in names_of(tenant):
        try:
            yield _check(tenant, stored, each)
        except TenantryError as error:
            yield from findings_in(error)


def _check(tenant: Tenant[SiteSettings], stored: StoredStack, wanted: DnsName) -> Finding:
    name, owner = wanted.name, owner_mark(tenant.name, stored.ca or "")
    live = [each.value for each in _zone(tenant, wanted.zone).require_free(name, owner)]
    if (record := _stored_record(stored, name)) is None:
        return ok("dns-record", f"{name} is free for the next run")
    if live == [address := record.outputs["address"]]:
        return ok("dns-record", f"{name} leads to {address}")
    found = ", ".join(filter(None, live)) or "nothing"
    return failed(
        "dns-record", f"{name} leads to {found}, and not to {address}", f"tenantry up {tenant.name} --refresh"
    )


def _stored_record(stored: StoredStack, name: str) -> StoredResource | None:
    return next((r for r in stored.resources if (r.type, r.name) == (DnsRecord.type_token, name)), None)


def _zone(tenant: Tenant[SiteSettings], domain: str) -> Zone:
    settings = tenant.fleet.dns_zones[domain]
    credential = secrets.resolve(settings.credential, f"the credential of DNS zone {domain}")
    return zone_at(settings.connection(domain), credential)
