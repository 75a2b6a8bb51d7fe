"""Keeps tenants at or above the fleet's `minimum`, and finds those that a pinned version holds back."""

import re
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.findings import Finding, invalid_field
from tenantry.fleet.plan.machine_config import value_at
from tenantry.fleet.schema.tenant_file import location_of
from tenantry.fleet.schema.values import Release, parse_release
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
    lists = {(): tenant.spec.patches} | {location_of(name): p.patches for name, p in tenant.pools.items()}
    for parent, patches in lists.items():
        for index, patch in enumerate(patches):
            for path in _IMAGES:
                image = value_at(patch, path)
                # A digest overrules the tag, and shows no version.
                tag = _TAG.search(image) if isinstance(image, str) else None
                if image and isinstance(image, str) and not (tag and parse_release(tag[1]) >= floor):
                    yield invalid_field(
                        (*parent, "patches", index, *path.split(".")),
                        f"fleet.yaml's `minimum.kubernetes` is {floor}; end the image with a tag such as "
                        f":v{max(floor, tenant.settings.kubernetes)}, or remove it",
                    )


def pins_behind(tenant: Tenant[Any]) -> list[Finding]:
    """Returns each version that the tenant's file or profile pins below the fleet's default."""
    return [
        tenant.document.finding((field,), f"pins {pinned}, and the fleet's default is {default}")
        for field in _VERSIONS
        if (pinned := getattr(tenant.settings, field)) < (default := getattr(tenant.fleet.defaults, field))
    ]
