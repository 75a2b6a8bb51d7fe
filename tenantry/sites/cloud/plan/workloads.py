"""A cloud tenant's controllers: their names, and the values of their Helm releases without credentials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenantry.fleet.health.readiness import Workload, management_namespace
from tenantry.fleet.plan.external_services import ExternalServer
from tenantry.sites.cloud.plan.model import CloudTenant
from tenantry.sites.controller_pods import api_destination, tolerations_for

# The releases in the management cluster, by role. Each has a Deployment and a Secret of the same name.
RELEASES = {"ccm": "ccm", "csi": "csi-controller"}
# The one namespace in which Talos admits the privileged node plugin.
TENANT_NAMESPACE = "kube-system"
# Where a program finds the files of its credential, and where a CSI driver must listen.
CREDENTIALS_FOLDER = "/etc/cloud"
CSI_ENDPOINT = "unix:///csi/csi.sock"


@dataclass(frozen=True)
class Program:
    """How one of a vendor's programs is started. The charts add a CCM's flags that all clouds share."""

    args: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    # For an image without an entrypoint.
    command: Sequence[str] = ()
    # A variable that gets the name of the pod's node.
    node_name_variable: str = ""

    def as_values(self) -> dict[str, Any]:
        env: list[dict[str, Any]] = [{"name": name, "value": value} for name, value in self.env.items()]
        if self.node_name_variable:
            source = {"fieldRef": {"fieldPath": "spec.nodeName"}}
            env.append({"name": self.node_name_variable, "valueFrom": source})
        return {"command": list(self.command), "args": list(self.args), "env": env}


@dataclass(frozen=True, kw_only=True)
class Drivers:
    """A cloud's CCM and CSI driver, as they run for one tenant."""

    # Begins the names of the releases inside the tenant's cluster.
    prefix: str
    ccm: Program
    csi_controller: Program
    csi_node: Program
    csi_driver: str
    storage_class: str
    storage_parameters: Mapping[str, str] = field(default_factory=dict)
    expands_volumes: bool = True
    # The parameters of each StorageClass beside the default one, by its name.
    further_classes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Whether the CSI driver itself asks the tenant's API: its controller for volumes, its plugin for a Node.
    csi_reads_cluster: bool = False
    # Whether the node plugin looks a disk up in udev's database.
    csi_reads_udev: bool = False
    # The CCM's controllers, in place of its two for Nodes. With these it may serve Services too.
    ccm_controllers: Sequence[str] = ()
    # The labels of the nodes on which the node plugin can run.
    node_selector: Mapping[str, str] = field(default_factory=dict)

    @property
    def access_release(self) -> str:
        return f"{self.prefix}-ccm"

    @property
    def node_release(self) -> str:
        return f"{self.prefix}-csi-node"

    @property
    def tenant_releases(self) -> list[tuple[str, str]]:
        return [(TENANT_NAMESPACE, self.access_release), (TENANT_NAMESPACE, self.node_release)]


def kubernetes_user(role: str) -> str:
    return f"tenantry:{role}"


def roles_of(tenant: CloudTenant) -> list[str]:
    return [role for role, is_wanted in (("ccm", tenant.has_ccm), ("csi", tenant.has_csi)) if is_wanted]


def controller_workloads(tenant: CloudTenant, drivers: Drivers) -> list[Workload]:
    """Returns the workloads that must be running for the tenant to be ready."""
    namespace = management_namespace(tenant.name)
    found = [Workload("management", "Deployment", namespace, RELEASES[role]) for role in roles_of(tenant)]
    if tenant.has_csi:
        found.append(Workload("tenant", "DaemonSet", TENANT_NAMESPACE, drivers.node_release))
    return found


def controller_values(tenant: CloudTenant, drivers: Drivers, role: str) -> dict[str, Any]:
    """Returns the values for the role ccm or csi, apart from `destinations`."""
    settings = tenant.site.controllers
    return {
        "role": role,
        "program": (drivers.ccm if role == "ccm" else drivers.csi_controller).as_values(),
        "images": settings.images.model_dump(by_alias=True),
        "resources": settings.resources.with_defaults(),
        "pod": settings.pod_spec(),
        "tenantNamespace": TENANT_NAMESPACE,
        **({"controllers": list(drivers.ccm_controllers)} if drivers.ccm_controllers else {}),
        **({"readsCluster": True} if drivers.csi_reads_cluster else {}),
    }


def access_values(drivers: Drivers) -> dict[str, Any]:
    return {"user": kubernetes_user("ccm"), **({"servesServices": True} if drivers.ccm_controllers else {})}


def destinations(
    tenant: CloudTenant, servers: Sequence[ExternalServer], api_address: str
) -> list[dict[str, Any]]:
    """Returns all that the controllers may dial: these servers of the cloud's, and the tenant's API."""

    def networks_of(server: ExternalServer) -> tuple[str, ...]:
        address = tenant.site.controllers.address_of(server.host)
        # A NetworkPolicy cannot name a host, so then only the port is confined.
        return (f"{address}/32",) if address else ("0.0.0.0/0", "::/0")

    pairs = dict.fromkeys((each.port, networks_of(each)) for each in servers)
    clouds = [{"port": port, "networks": list(networks)} for port, networks in pairs]
    return [*clouds, api_destination(tenant, api_address)]


def node_plugin_values(tenant: CloudTenant, drivers: Drivers) -> dict[str, Any]:
    taints = (taint for pool in tenant.virtual_pools.values() for taint in pool.taints)
    further = {name: dict(parameters) for name, parameters in drivers.further_classes.items()}
    return {
        "user": kubernetes_user("csi"),
        "driver": drivers.csi_driver,
        "program": drivers.csi_node.as_values(),
        "storageClass": {
            "name": drivers.storage_class,
            "parameters": dict(drivers.storage_parameters),
            **({} if drivers.expands_volumes else {"fixedSize": True}),
        },
        "images": tenant.site.controllers.images.model_dump(by_alias=True, include={"csi", "registrar"}),
        "nodeSelector": dict(drivers.node_selector),
        "tolerations": tolerations_for(taints),
        **({"furtherClasses": further} if further else {}),
        **({"readsUdev": True} if drivers.csi_reads_udev else {}),
        **({"readsCluster": True} if drivers.csi_reads_cluster else {}),
    }
