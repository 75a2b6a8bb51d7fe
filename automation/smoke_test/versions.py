"""Chooses the older versions that the throwaway tenant starts on, so that it can be upgraded."""

from typing import NamedTuple

from tenantry.fleet.errors import InputError
from tenantry.fleet.plan.upgrades import KUBERNETES_MINORS, version_problems
from tenantry.fleet.schema.tenant_file import ClusterSettings
from tenantry.fleet.schema.values import Release

# Every Kubernetes minor gets at least this many patch releases.
_KUBERNETES_PATCH = 4


class Versions(NamedTuple):
    talos: Release
    kubernetes: Release


def to_start_on(wanted: Versions, talos: Release | None, kubernetes: Release | None) -> Versions:
    """Fills in the versions that the operator did not choose. Where none is older, it is the wanted one."""
    talos = talos or _older_talos(wanted.talos)
    start = Versions(talos, kubernetes or _older_kubernetes(wanted.kubernetes, talos))
    for field, first, last in zip(Versions._fields, start, wanted, strict=True):
        if any(version_problems(field, last, [first], None)):
            raise InputError(
                f"--from-{field} {first} cannot be upgraded to the fleet's {last}. Choose an earlier patch "
                f"release or one of the minor before, or {last} to leave the upgrade out."
            )
    return start


def _older_talos(wanted: Release) -> Release:
    if wanted.patch:
        return wanted._replace(patch=wanted.patch - 1)
    return min(wanted, ClusterSettings().talos)


def _older_kubernetes(wanted: Release, talos: Release) -> Release:
    if wanted.minor - 1 in KUBERNETES_MINORS.get(talos[:2], ()):
        return Release(wanted.major, wanted.minor - 1, _KUBERNETES_PATCH)
    return wanted._replace(patch=max(wanted.patch - 1, 0))
