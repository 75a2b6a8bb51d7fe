"""The arguments of `TenantCluster`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import TenantFile


@dataclass(frozen=True)
class TenantClusterArgs:
    """What a `TenantCluster` is made from.

    These are plain values, not Outputs, because the whole cluster is planned before any of it is declared.
    """

    fleet: str | os.PathLike[str] | Mapping[str, Any] | FleetFile
    """The folder that holds fleet.yaml, or that file's content as a mapping or a model."""

    spec: Mapping[str, Any] | TenantFile | None = None
    """A tenant file's content, as a mapping or a model. Default: the fleet's `tenants/NAME.yaml`."""

    ready_timeout: str | None = None
    """How long the cluster may take to get ready, such as "90s". Default: the fleet's `readyTimeout`."""
