"""Tenantry makes an isolated Talos Kubernetes cluster for each tenant.

In a Pulumi program:

    from tenantry import TenantCluster, TenantClusterArgs

    cluster = TenantCluster("acme", TenantClusterArgs(fleet="stacks", spec={"id": 1, "site": "dc1"}))

The names in `__all__` are the public API. The modules below this package may change in any release.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenantry.components.args import TenantClusterArgs
    from tenantry.components.planned_cluster import Node
    from tenantry.components.tenant_cluster import TenantCluster
    from tenantry.fleet.schema.fleet_file import FleetFile
    from tenantry.fleet.schema.tenant_file import TenantFile

__all__ = ["FleetFile", "Node", "TenantCluster", "TenantClusterArgs", "TenantFile"]

_MODULES = {
    "FleetFile": "fleet.schema.fleet_file",
    "Node": "components.planned_cluster",
    "TenantCluster": "components.tenant_cluster",
    "TenantClusterArgs": "components.args",
    "TenantFile": "fleet.schema.tenant_file",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        """Imports a public name on first use, so that the command line starts without Pulumi."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
