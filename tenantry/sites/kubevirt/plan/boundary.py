"""What confines a tenant in the host cluster: its ResourceQuota and its NetworkPolicies."""

import math
from collections.abc import Sequence

from tenantry.fleet.plan.cluster import TALOS_PORT
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.fleet.schema.values import GIB
from tenantry.sites.cloud.plan.marks import owned_by
from tenantry.sites.hosted import ENDPOINT_PORTS
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import POLICY, QUOTA, Json
from tenantry.sites.kubevirt.plan.record import Record

QUOTA_NAME = "tenant"
ISOLATION = "isolation"
CONTROL_PLANE = "control-plane"

# While CDI imports a disk it holds three claims of its size, each with room for a file system.
_CLAIMED_PER_DISK = 3.3
_PORTS_PER_LOAD_BALANCER = 20
_NODE_PORTS = {"port": 30000, "endPort": 32767}
# A host's metadata service is there.
_LINK_LOCAL = "169.254.0.0/16"
# CDI asks each importer for its progress. A request that is dropped holds up, for 30 s, one of the three
# workers that serve all imports of the host cluster.
_CDI = {"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "containerized-data-importer"}}}
_PROGRESS_PORT = 8443


def quota(tenant: KubeVirtTenant, record: Record) -> Json:
    """Caps what the controllers make. CPU and memory come from the files alone, which `quota` checks."""
    allowance, nodes = tenant.site.allowance_of(tenant.name), record.most_nodes
    balanced = nodes if tenant.site.talos_service.type == "LoadBalancer" else 0
    counts = {
        "count/virtualmachines.kubevirt.io": nodes,
        "count/datavolumes.cdi.kubevirt.io": nodes + allowance.volumes,
        "services.loadbalancers": balanced + allowance.load_balancers,
        "services.nodeports": balanced + allowance.load_balancers * _PORTS_PER_LOAD_BALANCER,
    }
    gibibytes = math.ceil((record.most_disk * _CLAIMED_PER_DISK + allowance.storage) / GIB)
    hard = {name: _canonical(count, 1000, ("", "k", "M")) for name, count in counts.items()}
    hard["requests.storage"] = _canonical(gibibytes, 1024, ("Gi", "Ti", "Pi"))
    return QUOTA.of_tenant(tenant.name, QUOTA_NAME, spec={"hard": hard})


def _canonical(number: int, step: int, units: Sequence[str]) -> str:
    """Writes a quantity as the API server gives it back, or every run would see a change."""
    if number == 0:
        return "0"
    power = max(each for each in range(len(units)) if number % step**each == 0)
    return f"{number // step**power}{units[power]}"


def isolation(tenant: KubeVirtTenant) -> Json:
    """Holds for every pod of the namespace, so also for those in which CDI downloads a disk."""
    own_vms = {"podSelector": {"matchLabels": owned_by(tenant.name)}}
    closed = list(dict.fromkeys([*map(str, tenant.site.host_cluster.ranges), _LINK_LOCAL]))
    outside = [{"ipBlock": {"cidr": "0.0.0.0/0", "except": closed}}]
    outside += [{"ipBlock": {"cidr": str(each)}} for each in tenant.site.reachable]
    # These name no source, since a host may forward a Service's traffic from an address of the pod range.
    # Other tenants are kept out by their own rules for egress.
    served = [_tcp(TALOS_PORT), *({"protocol": each, **_NODE_PORTS} for each in ("TCP", "UDP"))]
    spec = {
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [
            {"from": [own_vms]},
            {"ports": served},
            {"from": [_CDI], "ports": [_tcp(_PROGRESS_PORT)]},
        ],
        "egress": [{"to": [own_vms, *outside]}, {"ports": [{"protocol": "UDP", "port": 53}, _tcp(53)]}],
    }
    return POLICY.of_tenant(tenant.name, ISOLATION, spec=spec)


def control_plane(tenant: str, address: str) -> Json:
    """Lets the VMs reach their endpoint.

    A host cluster that runs the control plane too translates that address to a pod's before it applies this.
    """
    pods = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": hosting_namespace(tenant)}}}
    rule = {"to": [{"ipBlock": {"cidr": f"{address}/32"}}, pods], "ports": list(map(_tcp, ENDPOINT_PORTS))}
    spec = {"podSelector": {"matchLabels": owned_by(tenant)}, "policyTypes": ["Egress"], "egress": [rule]}
    return POLICY.of_tenant(tenant, CONTROL_PLANE, spec=spec)


def _tcp(port: int) -> Json:
    return {"protocol": "TCP", "port": port}
