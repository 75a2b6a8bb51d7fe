"""Finds an entry of `machine.files` that Talos accepts, and with which the node then does not boot."""

import posixpath
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.checks.written_patches import WrittenPatch
from tenantry.fleet.findings import Finding
from tenantry.fleet.tenant import Tenant

_FILES = ("machine", "files")
_STATIC_PODS = "/etc/kubernetes/manifests"
_CRI_CUSTOMIZATION = "/etc/cri/conf.d/20-customization.part"


def unwritable_files(_tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    problem = "the node does not boot with this"
    for index, file in enumerate(patch.items_at(_FILES)):
        if not isinstance(file, dict) or "$patch" in file:
            continue
        operation, path = file.get("op"), file.get("path")
        if operation not in ("create", "overwrite", "append"):
            yield patch.finding((*_FILES, index, "op"), f"{problem}; set `op` to create, overwrite or append")
        elif operation == "create" and isinstance(path, str) and not _may_be_created(path):
            remedy = "create it below /var, or use `op: overwrite` for a file that Talos has"
            yield patch.finding((*_FILES, index, "path"), f"{problem}; {remedy}")


def _may_be_created(path: str) -> bool:
    return (
        path.lstrip("/").startswith("var/")
        or posixpath.dirname(path) == _STATIC_PODS
        or path == _CRI_CUSTOMIZATION
    )
