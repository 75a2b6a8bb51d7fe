"""Finds what would stop a run half way on any cloud: a quota, or a config that is too large."""

import base64
import gzip
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Address

from tenantry.fleet.findings import Finding, failed, raise_for_failures
from tenantry.fleet.plan.cluster import ClusterPlan, Machine, Size
from tenantry.fleet.plan.machine_config import patches
from tenantry.fleet.schema.values import format_size
from tenantry.sites.cloud.plan.model import CloudTenant, ProjectTenant

# What talosctl's own config takes once it is packed. Most of it is keys, which do not compress.
_CONTROL_PLANE_BYTES = 9 * 1024
_WORKER_BYTES = 2560


def refuse(tenant: CloudTenant, findings: Iterable[Finding]) -> None:
    """Raises for the failures, each once, although every node of a pool may have the same."""
    raise_for_failures(tenant.name, dict.fromkeys(findings))


def check_not_management(cluster: ClusterPlan, management_address: IPv4Address | None) -> Iterator[Finding]:
    if cluster.tenant.has_ccm and management_address == cluster.api_address:
        problem = "this is the management cluster, so it can have no controllers; set `ccm: false`"
        yield cluster.tenant.document.finding(("ccm",), problem)


def check_quota(tenant: ProjectTenant, sizes: Sequence[Size]) -> Iterator[Finding]:
    """Counts the types that the servers really get, which may be more than the pools ask for."""
    quotas = {"its file": tenant.spec.quota, "fleet.yaml": tenant.site.quota_of(tenant.name)}
    types = ", ".join(sorted({each.model for each in sizes}))
    for field, show in (("cpu", str), ("memory", format_size), ("disk", format_size)):
        used = sum(getattr(each, field) for each in sizes)
        for source, quota in quotas.items():
            if (limit := getattr(quota, field)) is not None and used > limit:
                yield failed(
                    "over-quota",
                    f"its servers ({types}) have {show(used)} of `{field}` together, but the quota in "
                    f"{source} is {show(limit)}; ask for fewer or smaller servers, or have it raised",
                )


def packed(config: str) -> str:
    """Returns base64 of gzip. The same config always gives the same text."""
    return base64.b64encode(gzip.compress(config.encode(), mtime=0)).decode()


def user_data_size(cluster: ClusterPlan, machine: Machine) -> int:
    """Estimates the size of a machine's config once it is packed."""
    own = packed("".join(patches(cluster, machine)))
    return len(own) + (_CONTROL_PLANE_BYTES if machine.is_control_plane else _WORKER_BYTES)


def check_user_data(cluster: ClusterPlan, new: Iterable[Machine], cloud: str, most: int) -> Iterator[Finding]:
    """Checks one new node of each pool. Secrets' values are not known here, so a create checks again."""
    for pool, machine in {each.pool: each for each in new}.items():
        if (size := user_data_size(cluster, machine)) > most:
            yield failed(
                "user-data-too-large",
                f"a new node of {pool} would need about {size // 1024} KiB of compressed user data, and "
                f"{cloud} takes {most // 1024}; move manifests out of `patches` and into `addOns`",
            )


def too_large(node: str, size: int, cloud: str, most: int) -> str:
    """Words the refusal of that second check."""
    return (
        f"The config of {node} takes {size} bytes even when it is compressed, and {cloud} allows {most}. "
        "Move large files and inline manifests out of the patches, into add-ons."
    )
