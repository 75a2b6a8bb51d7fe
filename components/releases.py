"""Helm releases of the charts that come with Tenantry."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi
from pulumi_kubernetes.helm.v3 import Release

import tenantry
from tenantry.components.component import Component
from tenantry.fleet.errors import InputError

PACKAGE = Path(tenantry.__file__).parent
# Every stack stores its charts' paths below this link, so neither may move.
_LINK = Path(".tenantry/components")


def release(
    name: str,
    chart: Path,
    namespace: str,
    values: Mapping[str, Any],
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
    try:
        if _LINK.resolve() != PACKAGE.resolve():
            _LINK.parent.mkdir(exist_ok=True)
            fresh = _LINK.with_suffix(f".{os.getpid()}")
            fresh.symlink_to(PACKAGE)
            fresh.replace(_LINK)
    except OSError as error:
        raise InputError(
            f"Cannot link {_LINK.absolute()}: {error.strerror}. Run from a writable folder."
        ) from None
    return f"./{_LINK / chart.relative_to(PACKAGE)}"
