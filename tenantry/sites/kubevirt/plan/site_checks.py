"""Finds what is wrong with the host cluster, or with what the site's settings say of it."""

from collections.abc import Iterable, Iterator, Sequence

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.plan.external_services import address_in
from tenantry.sites.kubevirt.plan.objects import Json
from tenantry.sites.kubevirt.plan.snapshot import Contents
from tenantry.sites.kubevirt.settings import KubeVirtSettings

SETUP_COMMAND = "tenantry site-setup | kubectl apply -f -"


def check_policies(missing: tuple[str, ...]) -> Iterator[Finding]:
    for name in missing:
        problem = (
            f"the admission policy {name} is not in force; have the host cluster's administrator run this"
        )
        yield failed("not-set-up", problem, SETUP_COMMAND)


def check_ranges(
    site: KubeVirtSettings, hosts: Sequence[Json], api_service: Json | None, tenants: Iterable[Contents]
) -> Iterator[Finding]:
    """Compares `hostCluster` with the addresses that are in use. What it leaves out is open to the VMs."""
    cluster = site.host_cluster
    of_hosts = (
        each["address"]
        for host in hosts
        for each in host.get("status", {}).get("addresses") or ()
        if each["type"] in ("InternalIP", "ExternalIP")
    )
    of_vms = (str(vm.own_address) for contents in tenants for vm in contents.vms.values())
    for field, ranges, holder, addresses in (
        ("networks", cluster.ranges, "a node", of_hosts),
        ("podSubnet", [cluster.pod_subnet], "a VM", of_vms),
        (
            "serviceSubnet",
            cluster.ranges,
            "a Service",
            [(api_service or {}).get("spec", {}).get("clusterIP")],
        ),
    ):
        known = filter(None, map(address_in, addresses))
        if outside := next((each for each in known if not any(each in one for one in ranges)), None):
            problem = f"{holder} of the host cluster has {outside}; correct `hostCluster.{field}` to hold it"
            yield failed("range-wrong", problem)


def check_images(site: KubeVirtSettings) -> Iterator[Finding]:
    grants_volumes = site.volume_classes or any(each.volume_classes for each in site.tenants.values())
    if grants_volumes and site.controllers.images.csi.endswith(":latest"):
        problem = "KubeVirt tags no release of its CSI driver; put a digest in `controllers.images.csi`"
        yield warning("image-unpinned", problem)
