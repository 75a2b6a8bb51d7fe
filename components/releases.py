"""Helm releases of the charts that come with Tenantry."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi
from pulumi_kubernetes.helm.v3 import Release

import tenantry
from tenantry.components import project_files
from tenantry.components.component import Component

PACKAGE = Path(tenantry.__file__).parent
# Every stack stores its charts' paths below this link, so neither may move.
_LINK = Path(".tenantry/components")


def release(
    name: str,
    chart: Path,
    namespace: str,
    values: pulumi.Input[Mapping[str, Any]],
    parent: Component,
    options: pulumi.ResourceOptions,
) -> Release:
    return Release(
        parent.child_name(name),
        name=name,
        chart=portable_path(chart),
        namespace=namespace,
        values=values,
        max_history=5,
        # The readiness gate waits instead, and can say what is wrong.
        skip_await=True,
        opts=options,
    )


def portable_path(chart: Path) -> str:
    """Returns the chart's path by way of a link in the project's folder, and makes that link.

    The path is stored in the state, so it must not depend on where Tenantry is installed.
    """
    if _LINK.resolve() != PACKAGE.resolve():
        project_files.put(_LINK, lambda draft: draft.symlink_to(PACKAGE))
    return f"./{_LINK / chart.relative_to(PACKAGE)}"
