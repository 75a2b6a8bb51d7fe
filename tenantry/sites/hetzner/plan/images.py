"""Finds the snapshot that a new server is made from."""

from collections.abc import Sequence

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.plan.upgrades import KUBERNETES_MINORS
from tenantry.fleet.schema.values import Release, format_size, parse_release
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Image, ServerType


def choose(tenant: HetznerTenant, pool: str, chosen: ServerType, images: Sequence[Image]) -> Image | Finding:
    """Returns the granted snapshot, or the nearest to the pool's Talos. The rollout corrects the rest."""
    usable = [each for each in images if each.architecture == chosen.architecture]
    if granted := tenant.site.grant(tenant.name).image:
        if granted not in (each.id for each in images):
            return failed(
                "image-missing",
                f"the project has no snapshot {granted}; correct or remove `tenants.{tenant.name}.image`",
            )
        # A pool of the other architecture still goes by the labels.
        candidates = [each for each in usable if each.id == granted] or _by_labels(tenant, pool, usable)
    else:
        candidates = _by_labels(tenant, pool, usable)
    steps = f"tenantry site-setup {tenant.name}"
    if not candidates:
        return failed(
            "image-missing",
            f"the project has no {chosen.architecture} snapshot with the label "
            f"{labels.TALOS}={tenant.settings.talos}, or one that can be upgraded to it; make one as "
            "this shows",
            steps,
        )
    return next((each for each in candidates if each.disk <= chosen.disk), None) or failed(
        "image-missing",
        f"snapshot {candidates[0].id} needs a disk of {format_size(candidates[0].disk)}, and {chosen.name} "
        f"has {format_size(chosen.disk)}; make one on a smaller server, as this shows",
        steps,
    )


def _by_labels(tenant: HetznerTenant, pool: str, images: Sequence[Image]) -> list[Image]:
    schematic = labels.schematic_label(Schematic.of_pool(tenant, pool).id)
    ranked = [
        ((version, each.labels.get(labels.SCHEMATIC) == schematic, each.id), each)
        for each in images
        if (version := _version_of(each)) and _can_start_from(tenant, version)
    ]
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def _version_of(image: Image) -> Release | None:
    try:
        return parse_release(image.labels.get(labels.TALOS, ""))
    except ValueError:
        return None


def _can_start_from(tenant: HetznerTenant, version: Release) -> bool:
    """Says whether this Talos runs the tenant's config, and is one upgrade or less from its version."""
    wanted = tenant.settings.talos
    runs_kubernetes = tenant.settings.kubernetes.minor in KUBERNETES_MINORS.get(version[:2], ())
    return runs_kubernetes and (wanted.major, wanted.minor - 1) <= version[:2] and version <= wanted
