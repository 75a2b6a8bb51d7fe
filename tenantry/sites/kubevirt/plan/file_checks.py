"""What the files alone show to be wrong with a KubeVirt site or tenant."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, invalid_field
from tenantry.sites.cloud.plan.file_checks import refuse_static_pools
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.settings import KubeVirtSettings

_USE_SERVICES = "give a Service of the cluster `type: LoadBalancer`, which the CCM serves"


def check_site(site: KubeVirtSettings) -> Iterator[Finding]:
    service, host = site.talos_service, site.host_cluster
    for field, value in (
        ("loadBalancerClass", service.load_balancer_class),
        ("sourceRanges", service.source_ranges),
    ):
        if value and service.type != "LoadBalancer":
            yield invalid_field(("talosService", field), "only `type: LoadBalancer` has this; remove it")
    for index, network in enumerate(site.reachable):
        if network.overlaps(host.pod_subnet):
            problem = f"{network} overlaps the pod range, where every tenant's VMs are; name less"
            yield invalid_field(("reachable", index), problem)


def check_tenant(tenant: KubeVirtTenant) -> Iterator[Finding]:
    settings = tenant.settings
    if not tenant.is_hosted:
        yield invalid_field(
            ("controlPlane", "hosted"),
            "a KubeVirt VM gets another address at each start, which would cost etcd its members; remove "
            "this, and the control plane is hosted",
        )
    yield from refuse_static_pools(tenant, "KubeVirt")
    for field, inner, example in (
        ("podSubnet", settings.pod_subnet, "10.243.0.0/16"),
        ("serviceSubnet", settings.service_subnet, "10.95.0.0/16"),
    ):
        if outer := next(filter(inner.overlaps, tenant.site.host_cluster.ranges), None):
            yield invalid_field(
                (field,),
                f"{inner} overlaps {outer} of the host cluster, which the nodes could then not reach; set "
                f"another range here or in the fleet's `defaults`, such as {example}",
            )
    if tenant.spec.listeners:
        yield invalid_field(("listeners",), f"a KubeVirt site has no listeners; {_USE_SERVICES}")
    elif settings.load_balancer:
        problem = f"MetalLB does not work on KubeVirt; set `loadBalancer: false`, and {_USE_SERVICES}"
        yield invalid_field(("loadBalancer",), problem)
    if tenant.spec.firewall.has_rules:
        problem = "on KubeVirt only the operator's NetworkPolicies apply; remove this"
        yield invalid_field(("firewall",), problem)
    if tenant.spec.csi and not tenant.site.offers_csi(tenant.name):
        problem = f"site {tenant.spec.site} grants it no `volumeClasses`; have some granted, or remove this"
        yield invalid_field(("csi",), problem)
