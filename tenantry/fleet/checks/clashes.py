"""Finds what two tenants' files both claim. Each finding names the other file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant, cached_per_tenant
from tenantry.sites import kind_of
from tenantry.sites.plans import ADDRESSES, Claim


class _TenantClaim(NamedTuple):
    claim: Claim
    tenant: Tenant[SiteSettings]


def find_clashes(
    valid: Iterable[Tenant[SiteSettings]], broken: Iterable[Tenant[SiteSettings]]
) -> Iterator[tuple[str, Finding]]:
    """Yields each clash with the name of the tenant that it is reported to.

    A broken file is told of its clashes too, but its claims never count against a valid file.
    """
    claims = [_TenantClaim(claim, tenant) for tenant in valid for claim in _claims(tenant)]
    broken_claims = [_TenantClaim(claim, tenant) for tenant in broken for claim in _claims(tenant)]
    broken_names = {each.tenant.name for each in broken_claims}
    pairs = [*_overlaps(claims)]
    if broken_claims:
        pairs += [pair for pair in _overlaps(claims + broken_claims) if pair[0].tenant.name in broken_names]
    yield from _overlap_findings(pairs)
    yield from _shadowed_networks(
        [each for each in claims if each.claim.space == ADDRESSES], claims + broken_claims
    )


@cached_per_tenant
def _claims(tenant: Tenant[SiteSettings]) -> list[Claim]:
    return list(kind_of(tenant.site).claims(tenant))


def _overlaps(claims: list[_TenantClaim]) -> Iterator[tuple[_TenantClaim, _TenantClaim]]:
    """Yields each pair of overlapping claims, in both orders."""
    spaces: dict[str, list[_TenantClaim]] = defaultdict(list)
    for each in claims:
        spaces[each.claim.space].append(each)
    for competing in (each for each in spaces.values() if len(each) > 1):
        furthest, *others = sorted(competing, key=lambda each: (each.claim.first, -each.claim.last))
        for current in others:
            if current.claim.first <= furthest.claim.last and not _may_share(current, furthest):
                yield from ((current, furthest), (furthest, current))
            furthest = current if current.claim.last > furthest.claim.last else furthest


def _may_share(one: _TenantClaim, other: _TenantClaim) -> bool:
    in_one_group = one.claim.group is not None and one.claim.group == other.claim.group
    return in_one_group or one.tenant.name == other.tenant.name


def _overlap_findings(pairs: Iterable[tuple[_TenantClaim, _TenantClaim]]) -> Iterator[tuple[str, Finding]]:
    """Yields one finding for each field and other tenant, because a copied id causes several clashes."""
    grouped: dict[tuple[str, Location, str], list[tuple[_TenantClaim, _TenantClaim]]] = defaultdict(list)
    for own, other in pairs:
        grouped[own.tenant.name, own.claim.field, other.tenant.name].append((own, other))
    for (name, field, _), shared in grouped.items():
        own, other = shared[0]
        what = ", ".join(dict.fromkeys(each.claim.description for each, _ in shared))
        other_field = other.tenant.document.finding(other.claim.field, "")
        message = f"{what} would be shared with {other_field.file}:{other_field.line}; {own.claim.remedy}"
        yield name, own.tenant.document.finding(field, message)


def _shadowed_networks(
    nodes: list[_TenantClaim], all_claims: list[_TenantClaim]
) -> Iterator[tuple[str, Finding]]:
    """Finds nodes in another cluster's pod or service range, which that cluster could not reach."""
    covered, reported = {}, set()
    for tenant in {each.tenant.name: each.tenant for each in all_claims}.values():
        settings = tenant.settings
        for attribute, field in (("pod_subnet", "podSubnet"), ("service_subnet", "serviceSubnet")):
            network = getattr(settings, attribute)
            if network not in covered:
                low, high = int(network[0]), int(network[-1])
                covered[network] = [
                    each for each in nodes if each.claim.first <= high and low <= each.claim.last
                ]
            for other in (each for each in covered[network] if each.tenant.name != tenant.name):
                if attribute in tenant.spec.model_fields_set:
                    problem = (
                        f"{network} overlaps the {other.claim.description} of {other.tenant.document.file}"
                    )
                    yield tenant.name, tenant.document.finding((field,), f"{problem}; set another range")
                    break
                # The range is the fleet's, so the other tenant's id is what must change.
                if other.tenant.name not in reported:
                    reported.add(other.tenant.name)
                    problem = (
                        f"{other.claim.description} lie in the {field} of {tenant.document.file}, {network}"
                    )
                    yield (
                        other.tenant.name,
                        other.tenant.document.finding(("id",), f"{problem}; choose another id"),
                    )
