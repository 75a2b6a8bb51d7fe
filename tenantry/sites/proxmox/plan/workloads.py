"""The names of a Proxmox tenant's controllers, in Kubernetes and in Proxmox."""

from typing import Any

from tenantry.fleet.health.readiness import Workload, management_namespace
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.backing import stores_of
from tenantry.sites.proxmox.plan.ledger import Ledger

CCM = "ccm"
CCM_ACCESS = "proxmox-ccm"
CSI_CONTROLLER = "csi-controller"
CSI_NODE = "proxmox-csi-node"
# The one namespace in which Talos admits the privileged node plugin.
TENANT_NAMESPACE = "kube-system"


def kubernetes_user(controller: str) -> str:
    return f"tenantry:{controller}"


def identities(tenant: Tenant[Any], ledger: Ledger | None = None) -> tuple[access.Identity, ...]:
    """Returns the Proxmox users of the controllers that the tenant has.

    Their rights are on the storages that the files give or, with a `ledger`, on those that it has so far.
    """
    wanted = {"ccm": tenant.has_ccm, "csi": tenant.has_csi}
    storages = (
        ledger.storages if ledger else [access.storage_id(tenant.name, name) for name in stores_of(tenant)]
    )
    return tuple(access.identity(tenant.name, name, storages) for name in access.CONTROLLERS if wanted[name])


def controller_workloads(tenant: Tenant[Any]) -> list[Workload]:
    """Returns the workloads that must be running for the tenant to be ready."""
    namespace = management_namespace(tenant.name)
    ccm = [Workload("management", "Deployment", namespace, CCM)]
    csi = [
        Workload("management", "Deployment", namespace, CSI_CONTROLLER),
        Workload("tenant", "DaemonSet", TENANT_NAMESPACE, CSI_NODE),
    ]
    return (ccm if tenant.has_ccm else []) + (csi if tenant.has_csi else [])
