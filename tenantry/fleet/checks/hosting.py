"""Checks that a hosted tenant's file asks only for what `management.hosting` grants."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from pydantic.alias_generators import to_camel

from tenantry.fleet.document import Document
from tenantry.fleet.findings import Finding, Location, invalid_field
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.schema.firewall import Ports
from tenantry.fleet.schema.hosting import Hosting
from tenantry.fleet.schema.values import Release, format_size
from tenantry.fleet.tenant import Tenant

HOSTING: Location = ("management", "hosting")
_HOSTED_FIELDS = {"hosted", "count", "cpu", "memory"}
_WIDEST_ISSUER_PREFIX = 16
# Older API servers cannot open their health checks, and nothing else, to anonymous requests.
_OLDEST_KUBERNETES = Release(1, 32, 0)


def check_hosted_tenant(tenant: Tenant[Any]) -> Iterator[Finding]:
    if not tenant.is_hosted:
        return
    yield from _check_fields(tenant)
    hosting = tenant.fleet.hosting
    if hosting is None:
        yield _not_granted(tenant, "add `management.hosting` to fleet.yaml")
    elif tenant.is_host:
        yield _not_granted(tenant, "name another cluster as `managementTenant` in fleet.yaml")
    elif not hosting.covers(tenant.name):
        yield _not_granted(tenant, f"add {tenant.name} to `management.hosting.tenants` in fleet.yaml")
    else:
        yield from _check_sizes(tenant, hosting)
        yield from _check_issuer(tenant, hosting)


def _not_granted(tenant: Tenant[Any], grant: str) -> Finding:
    if tenant.spec.control_plane.hosted is None:
        return invalid_field(("site",), f"a control plane on this site is hosted; have the operator {grant}")
    return invalid_field(
        ("controlPlane", "hosted"),
        f"this tenant may not be hosted; have the operator {grant}, or remove this",
    )


def _check_fields(tenant: Tenant[Any]) -> Iterator[Finding]:
    control_plane = tenant.spec.control_plane
    if control_plane.count not in (1, 3):
        yield invalid_field(("controlPlane", "count"), "must be 1 or 3 for a hosted control plane")
    if tenant.settings.kubernetes < _OLDEST_KUBERNETES:
        yield invalid_field(("kubernetes",), f"a hosted control plane needs {_OLDEST_KUBERNETES} or later")
    for field in sorted(control_plane.model_fields_set - _HOSTED_FIELDS):
        location = ("controlPlane", to_camel(field))
        remedy = (
            "move the servers' flags to the tenant's own `patches`" if field == "patches" else "remove it"
        )
        if tenant.document.origin_of(location)[0].file != tenant.document.file:
            remedy += f", or set it to null in {tenant.document.file.name}"
        yield invalid_field(location, f"a hosted control plane has no machines that this is for; {remedy}")


def _check_sizes(tenant: Tenant[Any], hosting: Hosting) -> Iterator[Finding]:
    for field, show in (("cpu", str), ("memory", format_size)):
        asked, most = getattr(tenant.spec.control_plane, field), getattr(hosting.most, field)
        if asked > most:
            yield invalid_field(
                ("controlPlane", field),
                f"{show(asked)} is more than fleet.yaml's `management.hosting.most.{field}`; "
                f"set it to {show(most)} or less, or ask the operator",
            )


def _check_issuer(tenant: Tenant[Any], hosting: Hosting) -> Iterator[Finding]:
    oidc = tenant.settings.access.oidc
    if oidc and not hosting.issuer_for(tenant.name, oidc.issuer):
        location: Location = ("access", "oidc", "issuer")
        problem = (
            f"the hosted API server of {tenant.name} may dial only a granted issuer; have the operator add "
            "this exact URL, with its `networks`, to `management.hosting.oidcIssuers`"
        )
        if tenant.document.has(location):
            yield invalid_field(location, problem)
        else:
            yield tenant.fleet_document.finding(("defaults", *location), problem)


def check_hosting(hosting: Hosting) -> Iterator[Finding]:
    """Checks fleet.yaml's own settings."""
    holders: dict[object, str] = {}
    for name, address in hosting.addresses.items():
        if (first := holders.setdefault(address, name)) != name:
            yield invalid_field(
                (*HOSTING, "addresses", name), f"{first} has this address too; give each tenant its own"
            )
    for index, issuer in enumerate(hosting.oidc_issuers):
        own = address_in(urlsplit(issuer.url).hostname)
        if own and not any(own in each for each in issuer.networks):
            yield invalid_field(
                (*HOSTING, "oidcIssuers", index, "networks"),
                f"API servers may dial only these, and the issuer is at {own}; add {own}/32",
            )


def hosted_tenant_warnings(tenant: Tenant[Any]) -> Iterator[Finding]:
    if not tenant.is_hosted:
        return
    # An autoscaler makes a node for the first pod that needs one.
    pools = [
        each
        for each in tenant.pools.values()
        if each.addresses or (each.addresses is None and (each.most if tenant.autoscaler else each.count))
    ]
    if not pools:
        yield tenant.document.finding(
            ("pools",) if tenant.spec.pools else ("controlPlane",),
            "this cluster has no workers, so its API answers but no pod or add-on runs; add workers",
        )
    elif all(any(taint.effect != "PreferNoSchedule" for taint in each.taints) for each in pools):
        yield tenant.document.finding(
            ("pools",),
            "every worker has a taint and there is no control-plane node, so CoreDNS runs nowhere and pods "
            "resolve no names; add a pool without `taints`",
        )
    if (index := _opening_of_api(tenant)) is not None:
        yield tenant.document.finding(
            ("firewall", "ingress", index),
            "this governs only the workers; who reaches a hosted API is up to the operator's "
            "`management.hosting.service.sourceRanges`",
        )


def _opening_of_api(tenant: Tenant[Any]) -> int | None:
    openings = enumerate(tenant.spec.firewall.ingress or ())
    return next((at for at, each in openings if Ports(API_PORT, API_PORT) in (each.ports or ())), None)


def hosting_warnings(
    document: Document, hosting: Hosting, tenants: Mapping[str, Tenant[Any]]
) -> Iterator[Finding]:
    for name in hosting.addresses:
        if name in tenants and not tenants[name].is_hosted:
            message = f"{name} is not hosted, so this has no effect; remove it"
            yield document.finding((*HOSTING, "addresses", name), message)
    for index, issuer in enumerate(hosting.oidc_issuers):
        for position, network in enumerate(issuer.networks):
            if network.prefixlen < _WIDEST_ISSUER_PREFIX:
                message = (
                    f"hosted API servers may dial all of {network}; name only the issuer's own addresses"
                )
                yield document.finding((*HOSTING, "oidcIssuers", index, "networks", position), message)
