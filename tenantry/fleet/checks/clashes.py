"""Finds what two tenants' files both claim. Each finding names the other file."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network
from itertools import accumulate, chain, islice
from typing import NamedTuple

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant, cached_per_tenant
from tenantry.sites import kind_of
from tenantry.sites.plans import ADDRESSES, Claim

# fleet.yaml bounds what a valid file claims. A broken one can list any number of addresses.
_MAX_CLAIMS_OF_A_BROKEN_FILE = 200
_MOVE_OUT = "choose another id or, if all of the site's network is in that range, grant other addresses"


class _TenantClaim(NamedTuple):
    claim: Claim
    tenant: Tenant[SiteSettings]


def find_clashes(
    valid: Iterable[Tenant[SiteSettings]], broken: Iterable[Tenant[SiteSettings]]
) -> dict[str, list[Finding]]:
    """Returns the clashes, by the name of the tenant that they are reported to.

    A broken file is told of its clashes too, but its claims never count against a valid file.
    """
    claims = [_TenantClaim(claim, tenant) for tenant in valid for claim in _claims(tenant)]
    broken_claims = [
        _TenantClaim(claim, tenant)
        for tenant in broken
        for claim in islice(kind_of(tenant.site).claims(tenant), _MAX_CLAIMS_OF_A_BROKEN_FILE)
    ]
    broken_names = {each.tenant.name for each in broken_claims}
    pairs = [*_overlaps(claims)]
    if broken_claims:
        pairs += [pair for pair in _overlaps(claims + broken_claims) if pair[0].tenant.name in broken_names]
    nodes = _AddressIndex(each for each in claims if each.claim.space == ADDRESSES)
    tenants = {each.tenant.name: each.tenant for each in claims + broken_claims}
    found = defaultdict(list)
    for name, finding in chain(_overlap_findings(pairs), _shadowed_networks(nodes, tenants.values())):
        found[name].append(finding)
    return dict(found)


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


class _AddressIndex:
    """Finds the claims that overlap a network, without going through all of them."""

    def __init__(self, claims: Iterable[_TenantClaim]) -> None:
        self._claims = sorted(claims, key=lambda each: each.claim.first)
        # How far each claim, or any before it, reaches.
        self._reach = list(accumulate((each.claim.last for each in self._claims), max))

    def overlapping(self, network: IPv4Network, but_for: str) -> Iterator[_TenantClaim]:
        """Yields those of every tenant but one, lowest first."""
        low, high = int(network.network_address), int(network.broadcast_address)
        for index in range(bisect_left(self._reach, low), len(self._claims)):
            if (each := self._claims[index]).claim.first > high:
                return
            if each.claim.last >= low and each.tenant.name != but_for:
                yield each


def _shadowed_networks(
    nodes: _AddressIndex, tenants: Iterable[Tenant[SiteSettings]]
) -> Iterator[tuple[str, Finding]]:
    """Finds nodes in another cluster's pod or service range, which that cluster could not reach."""
    reported: set[str] = set()
    searches: Counter[IPv4Network] = Counter()
    for tenant in tenants:
        for attribute, field in (("pod_subnet", "podSubnet"), ("service_subnet", "serviceSubnet")):
            network = getattr(tenant.settings, attribute)
            covered = nodes.overlapping(network, but_for=tenant.name)
            if attribute in tenant.spec.model_fields_set:
                for other in islice(covered, 1):
                    problem = (
                        f"{network} overlaps the {other.claim.description} of {other.tenant.document.file}"
                    )
                    yield tenant.name, tenant.document.finding((field,), f"{problem}; set another range")
                continue
            # The range is the fleet's, so the other tenant's id is what must change. The first search
            # finds every tenant in it but the one that searches, and the second finds that one.
            searches[network] += 1
            for other in covered if searches[network] <= 2 else ():
                if other.tenant.name not in reported:
                    reported.add(other.tenant.name)
                    problem = (
                        f"{other.claim.description} lie in the {field} of {tenant.document.file}, {network}"
                    )
                    yield (
                        other.tenant.name,
                        other.tenant.document.finding(("id",), f"{problem}; {_MOVE_OUT}"),
                    )
