"""What a sweep sees of all tenants on a KubeVirt site."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tenantry.sites.cloud.diagnose.servers import drift
from tenantry.sites.cloud.diagnose.tenants import live_and_damaged, live_tenant
from tenantry.sites.cloud.plan.marks import MarkError
from tenantry.sites.inventory import Gauge, Inventory, LiveTenant
from tenantry.sites.kubevirt.diagnose import symptoms
from tenantry.sites.kubevirt.diagnose.alterations import altered
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.snapshot import Contents
from tenantry.sites.kubevirt.settings import KubeVirtSettings


@dataclass(frozen=True, kw_only=True)
class KubeVirtInventory(Inventory[KubeVirtSettings]):
    contents: Mapping[str, Contents]

    def drift(self, tenant: KubeVirtTenant) -> list[str]:
        contents = self.contents[tenant.name]
        machines = self.tenants[tenant.name].machines
        unserved = sorted(contents.vms.keys() - contents.every(objects.SERVICE).keys())
        return [
            *drift(tenant, machines, when_absent="and its Service were deleted"),
            *(f"Service {node} is missing" for node in unserved),
            *(text for _, text in altered(tenant, contents)),
        ]

    def details(self) -> Mapping[str, object]:
        sizes = [vm.size for each in self.contents.values() for vm in each.vms.values()]
        return {
            "vms": len(sizes),
            "cpus": sum(each.cpu for each in sizes),
            "memory": sum(each.memory for each in sizes),
            "loadBalancers": sum(len(each.load_balancers) for each in self.contents.values()),
            "volumes": sum(len(each.volumes) for each in self.contents.values()),
        }

    def gauges(self) -> Sequence[Gauge]:
        gauges = []
        for name, field in (("cpus", "cpu"), ("memory_bytes", "memory")):
            sums: Counter[tuple[str]] = Counter()
            for tenant, contents in self.contents.items():
                sums[tenant,] = sum(getattr(vm.size, field) for vm in contents.vms.values())
            gauges.append(
                Gauge(f"namespace_{name}", "What the tenant's VMs have", ("tenant",), sorted(sums.items()))
            )
        return gauges


def inventory_of(every: Mapping[str, Contents]) -> KubeVirtInventory:
    live, damaged = live_and_damaged(every, _live_tenant)
    return KubeVirtInventory(live, damaged=damaged, contents={name: every[name] for name in live})


def _live_tenant(name: str, contents: Contents) -> LiveTenant | None:
    if record := contents.record:
        return live_tenant(record.mark, symptoms.machine_states(contents))
    if contents.vms:
        lost = f"Its VMs are there, but {objects.namespace_of(name)} has lost its labels."
        raise MarkError(f"{lost} `tenantry doctor {name}` says more.")
    return None
