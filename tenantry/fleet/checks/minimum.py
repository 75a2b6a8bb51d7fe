"""Keeps tenants at or above the fleet's `minimum`, and finds those that a pinned version holds back."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tenantry.fleet.checks.written_patches import written_patches
from tenantry.fleet.document import value_in
from tenantry.fleet.findings import Finding, invalid_field
from tenantry.fleet.schema.values import Release, parse_release, source_text
from tenantry.fleet.tenant import Tenant

_VERSIONS = ("talos", "kubernetes")
# A patch that sets one of these chooses a Kubernetes version too.
_IMAGES = (
    "machine.kubelet.image",
    *(f"cluster.{part}.image" for part in ("apiServer", "controllerManager", "scheduler", "proxy")),
)
_TAG = re.compile(r":(v?\d{1,3}\.\d{1,3}\.\d{1,3})(?:[-+_][-+.\w]*)?\Z", re.ASCII)


def check_minimum(tenant: Tenant[Any]) -> Iterator[Finding]:
    for field in _VERSIONS:
        version, floor = getattr(tenant.settings, field), getattr(tenant.fleet.minimum, field)
        if floor and version < floor:
            problem = f"{version} is below fleet.yaml's `minimum.{field}`, {floor}"
            yield invalid_field((field,), f"{problem}; {_remedy(tenant, field, version, floor)}")
    if floor := tenant.fleet.minimum.kubernetes:
        yield from _check_images(tenant, floor)


def _remedy(tenant: Tenant[Any], field: str, version: Release, floor: Release) -> str:
    if field not in tenant.spec.model_fields_set:
        remedy = f"set `{field}`, or fleet.yaml's `defaults.{field}`, to that or later"
    elif (default := getattr(tenant.fleet.defaults, field)) >= floor:
        remedy = f"raise it, or remove it to get the fleet's {default}"
    else:
        remedy = "raise it"
    if floor[:2] > (version.major, version.minor + 1):
        step = f"{version.major}.{version.minor + 1}.0"
        remedy += f". A running cluster goes up one minor at a time, so it first needs a minimum of {step}"
    return remedy


def _check_images(tenant: Tenant[Any], floor: Release) -> Iterator[Finding]:
    for patch in (each for each in written_patches(tenant) if not each.is_a_default):
        for path in _IMAGES:
            if (image := patch.at(path)) and not _is_at_least(image, floor):
                yield invalid_field(
                    (*patch.location, *path.split(".")),
                    f"fleet.yaml's `minimum.kubernetes` is {floor}; end the image with a tag such as "
                    f":v{max(floor, tenant.settings.kubernetes)}, or remove it",
                )


def _is_at_least(image: object, floor: Release) -> bool:
    """Says whether an image is known to be new enough. A digest overrules its tag, and shows no version."""
    tag = _TAG.search(image) if isinstance(image, str) else None
    return tag is not None and parse_release(tag[1]) >= floor


def pins_behind(tenant: Tenant[Any], before: Tenant[Any] | None = None) -> list[Finding]:
    """Returns each pin that keeps the tenant below a version of its profiles, or the fleet's default.

    Given the tenant as it was `before` a change, it returns only those that keep it from a new version.
    """
    found = []
    for field in _VERSIONS:
        pinned, (offered, source) = getattr(tenant.settings, field), _newest_offered(tenant, field)
        if pinned < offered and not (before and _newest_offered(before, field)[0] == offered):
            found.append(tenant.document.finding((field,), f"pins {pinned}, and {source} is {offered}"))
    return found


def _newest_offered(tenant: Tenant[Any], field: str) -> tuple[Release, str]:
    offers = [(getattr(tenant.fleet.defaults, field), "the fleet's default")]
    for profile in tenant.document.profiles:
        # One that is overridden has not been validated.
        with suppress(ValueError):
            version = parse_release(source_text(value_in(profile.data, (field,))))
            offers.append((version, f"that of the profile {profile.file.stem}"))
    return max(offers, key=lambda offer: offer[0])
