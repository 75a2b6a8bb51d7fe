"""Finds what is wrong with the host cluster, or with what the site's settings say of it."""

from collections.abc import Iterable, Iterator

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.sites.kubevirt.plan.snapshot import Contents, Installation
from tenantry.sites.kubevirt.settings import KubeVirtSettings

SETUP_COMMAND = "tenantry site-setup | kubectl apply -f -"


def check_isolation(
    site: KubeVirtSettings, installation: Installation, tenants: Iterable[Contents]
) -> Iterator[Finding]:
    """Finds what would leave the host cluster open to a tenant."""
    for name in installation.missing_policies:
        problem = (
            f"the admission policy {name} is not in force; have the host cluster's administrator run this"
        )
        yield failed("not-set-up", problem, SETUP_COMMAND)
    yield from _check_ranges(site, installation, tenants)


def _check_ranges(
    site: KubeVirtSettings, installation: Installation, tenants: Iterable[Contents]
) -> Iterator[Finding]:
    """Compares `hostCluster` with the addresses that are in use. What it leaves out is open to the VMs."""
    cluster = site.host_cluster
    of_vms = [vm.own_address for contents in tenants for vm in contents.vms.values()]
    for field, ranges, holder, addresses in (
        ("networks", cluster.ranges, "a node", installation.node_addresses),
        ("podSubnet", [cluster.pod_subnet], "a VM", of_vms),
        ("serviceSubnet", cluster.ranges, "a Service", [installation.service_address]),
    ):
        known = filter(None, addresses)
        if outside := next((each for each in known if not any(each in one for one in ranges)), None):
            problem = f"{holder} of the host cluster has {outside}; correct `hostCluster.{field}` to hold it"
            yield failed("range-wrong", problem)


def check_images(site: KubeVirtSettings) -> Iterator[Finding]:
    grants_volumes = site.volume_classes or any(each.volume_classes for each in site.tenants.values())
    if grants_volumes and site.controllers.images.csi.endswith(":latest"):
        problem = "KubeVirt tags no release of its CSI driver; put a digest in `controllers.images.csi`"
        yield warning("image-unpinned", problem)
