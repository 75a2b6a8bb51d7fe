"""What two tenants' files both lay claim to. Each fault names the other file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant, cached_per_tenant
from tenantry.sites import kind_of
from tenantry.sites.plans import ADDRESSES, Claim


class _Held(NamedTuple):
    claim: Claim
    tenant: Tenant[SiteSettings]


def find_clashes(
    sound: Iterable[Tenant[SiteSettings]], broken: Iterable[Tenant[SiteSettings]]
) -> Iterator[tuple[str, Finding]]:
    """A broken file is told of its clashes too, but is not held against a sound one."""
    held = [_Held(claim, tenant) for tenant in sound for claim in _claims(tenant)]
    in_vain = [_Held(claim, tenant) for tenant in broken for claim in _claims(tenant)]
    losers = {each.tenant.name for each in in_vain}
    pairs = [*_overlaps(held)]
    if in_vain:
        pairs += [pair for pair in _overlaps(held + in_vain) if pair[0].tenant.name in losers]
    yield from _faults(pairs)
    yield from _hidden_networks([each for each in held if each.claim.space == ADDRESSES], held + in_vain)


@cached_per_tenant
def _claims(tenant: Tenant[SiteSettings]) -> list[Claim]:
    return list(kind_of(tenant.site).claims(tenant))


def _overlaps(held: list[_Held]) -> Iterator[tuple[_Held, _Held]]:
    """Each pair both ways round."""
    spaces: dict[str, list[_Held]] = defaultdict(list)
    for each in held:
        spaces[each.claim.space].append(each)
    for rivals in (each for each in spaces.values() if len(each) > 1):
        furthest, *others = sorted(rivals, key=lambda each: (each.claim.first, -each.claim.last))
        for current in others:
            if current.claim.first <= furthest.claim.last and not _may_share(current, furthest):
                yield from ((current, furthest), (furthest, current))
            furthest = current if current.claim.last > furthest.claim.last else furthest


def _may_share(one: _Held, other: _Held) -> bool:
    in_one_group = one.claim.group is not None and one.claim.group == other.claim.group
    return in_one_group or one.tenant.name == other.tenant.name


def _faults(pairs: Iterable[tuple[_Held, _Held]]) -> Iterator[tuple[str, Finding]]:
    """One for each field and rival: a copied id brings several things with it."""
    grouped: dict[tuple[str, Location, str], list[tuple[_Held, _Held]]] = defaultdict(list)
    for own, rival in pairs:
        grouped[own.tenant.name, own.claim.field, rival.tenant.name].append((own, rival))
    for (name, field, _), shared in grouped.items():
        own, rival = shared[0]
        what = ", ".join(dict.fromkeys(each.claim.description for each, _ in shared))
        there = rival.tenant.document.finding(rival.claim.field, "")
        message = f"{what} would be shared with {there.file}:{there.line}; {own.claim.remedy}"
        yield name, own.tenant.document.finding(field, message)


def _hidden_networks(nodes: list[_Held], everyone: list[_Held]) -> Iterator[tuple[str, Finding]]:
    """A cluster cannot reach an address that lies in its own pod or service range."""
    covered, told = {}, set()
    for tenant in {each.tenant.name: each.tenant for each in everyone}.values():
        settings = tenant.settings
        for attribute, field in (("pod_subnet", "podSubnet"), ("service_subnet", "serviceSubnet")):
            inner = getattr(settings, attribute)
            if inner not in covered:
                low, high = int(inner[0]), int(inner[-1])
                covered[inner] = [
                    each for each in nodes if each.claim.first <= high and low <= each.claim.last
                ]
            for rival in (each for each in covered[inner] if each.tenant.name != tenant.name):
                if attribute in tenant.spec.model_fields_set:
                    problem = (
                        f"{inner} overlaps the {rival.claim.description} of {rival.tenant.document.file}"
                    )
                    yield tenant.name, tenant.document.finding((field,), f"{problem}; set another range")
                    break
                # The range is the fleet's, so it is the other tenant that chose badly.
                if rival.tenant.name not in told:
                    told.add(rival.tenant.name)
                    problem = (
                        f"{rival.claim.description} lie in the {field} of {tenant.document.file}, {inner}"
                    )
                    yield (
                        rival.tenant.name,
                        rival.tenant.document.finding(("id",), f"{problem}; choose another id"),
                    )
