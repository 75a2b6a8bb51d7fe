"""A Hetzner tenant's controllers: their names, and the values of their Helm releases without credentials."""

from typing import Any

from tenantry.fleet.health.readiness import Workload, management_namespace
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.external_services import server_at
from tenantry.sites.controller_pods import tolerations_for
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.model import HetznerTenant

CCM = "ccm"
CCM_ACCESS = "hcloud-ccm"
CSI_CONTROLLER = "csi-controller"
CSI_NODE = "hcloud-csi-node"
# The one namespace in which Talos admits the privileged node plugin.
TENANT_NAMESPACE = "kube-system"
TENANT_RELEASES = ((TENANT_NAMESPACE, CCM_ACCESS), (TENANT_NAMESPACE, CSI_NODE))


def kubernetes_user(role: str) -> str:
    return f"tenantry:{role}"


def controller_workloads(tenant: HetznerTenant) -> list[Workload]:
    """Returns the workloads that must be running for the tenant to be ready."""
    namespace = management_namespace(tenant.name)
    ccm = [Workload("management", "Deployment", namespace, CCM)]
    csi = [
        Workload("management", "Deployment", namespace, CSI_CONTROLLER),
        Workload("tenant", "DaemonSet", TENANT_NAMESPACE, CSI_NODE),
    ]
    return (ccm if tenant.has_ccm else []) + (csi if tenant.has_csi else [])


def controller_values(tenant: HetznerTenant, role: str) -> dict[str, Any]:
    """Returns the values for the role ccm or csi, apart from `destinations`."""
    site, settings = tenant.site, tenant.site.controllers
    own = {
        "ccm": {"network": labels.NETWORK_NAME},
        "csi": {
            "location": site.location_of(tenant.spec.control_plane),
            "volumeLabels": labels.tenant_selector(tenant.name),
            "tenantNamespace": TENANT_NAMESPACE,
        },
    }
    return {
        "role": role,
        "endpoint": site.endpoint,
        "images": settings.images.model_dump(by_alias=True),
        "resources": settings.resources.with_defaults(),
        "pod": settings.pod_spec(),
        **own[role],
    }


def destinations(tenant: HetznerTenant, api_address: str) -> list[dict[str, Any]]:
    """Returns all that the controllers may dial: Hetzner's API, and the tenant's."""
    server = server_at("endpoint", tenant.site.endpoint)
    address = tenant.site.controllers.address_of(server.host)
    # A NetworkPolicy cannot name a host, so then only the port is confined.
    networks = [f"{address}/32"] if address else ["0.0.0.0/0", "::/0"]
    return [
        {"port": server.port, "networks": networks},
        {"port": API_PORT, "networks": [f"{api_address}/32"]},
    ]


def node_plugin_values(tenant: HetznerTenant) -> dict[str, Any]:
    taints = (taint for pool in tenant.virtual_pools.values() for taint in pool.taints)
    return {
        "user": kubernetes_user("csi"),
        "images": tenant.site.controllers.images.model_dump(by_alias=True, include={"csi", "registrar"}),
        "tolerations": tolerations_for(taints),
    }
