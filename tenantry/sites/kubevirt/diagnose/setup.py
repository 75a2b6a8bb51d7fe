"""What the operator supplies for a KubeVirt site, and for each tenant on it."""

from pathlib import Path

from tenantry.fleet.plan.cluster import TALOS_PORT
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant


def site_setup_script() -> str:
    return Path(__file__).with_name("setup.yaml").read_text()


def tenant_prerequisites(tenant: KubeVirtTenant) -> list[Prerequisite]:
    site, nodes = tenant.site, len(tenant.at_its_largest().virtual_nodes)
    addresses = (
        f"{nodes} from the host cluster's load balancer, one for each node"
        if site.talos_service.type == "LoadBalancer"
        else "the runner must be inside the host cluster, where each node has a ClusterIP Service"
    )
    classes = [site.disk_class or "a default one", *site.volume_classes_of(tenant.name)]
    return [
        Prerequisite("Addresses", f"{addresses}. The runner dials them on TCP port {TALOS_PORT}."),
        Prerequisite("StorageClasses", f"in the host cluster, {', '.join(dict.fromkeys(classes))}."),
        Prerequisite("Images", f"CDI downloads each VM's disk from {site.image_factory}."),
        *outside_services(tenant, "the host cluster's DNS"),
    ]
