"""Finds where a tenant's state and its namespace disagree."""

from collections.abc import Sequence

from tenantry.clients.waiting import Progress
from tenantry.sites.kubevirt import state
from tenantry.sites.kubevirt.api.client import HostCluster
from tenantry.sites.kubevirt.api.namespaces import require_same_host
from tenantry.sites.kubevirt.api.snapshots import read_contents
from tenantry.sites.kubevirt.plan import objects, ownership
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan
from tenantry.sites.reports import Leftover
from tenantry.sites.state import StateRepairs, StoredResource


def find(api: HostCluster, plan: KubeVirtPlan) -> list[Leftover]:
    contents = read_contents(api, plan.tenant.name)
    return [
        Leftover(
            kind.name, name, contents.every(kind)[name]["metadata"]["uid"], is_machine=kind == objects.VM
        )
        for kind, name in ownership.unwanted(contents, plan.names)
    ]


def delete(api: HostCluster, tenant: str, leftover: Leftover, progress: Progress) -> None:
    kind = objects.DECLARED_BY_NAME[leftover.label]
    row = api.find(kind.named(leftover.name, objects.namespace_of(tenant)))
    if row and objects.is_own(row, tenant) and row["metadata"]["uid"] == leftover.id:
        api.delete_all([row], progress)


def repairs(api: HostCluster, tenant: str, resources: Sequence[StoredResource]) -> StateRepairs:
    """Forgets what is gone, so that `up` makes it again.

    Without its namespace the plugin could neither read nor delete it, since its rights went with that.
    """
    if identity := state.host_identity_in(resources):
        require_same_host(api, tenant, identity)
    stored = state.objects_in(resources)
    gone = ownership.absent(read_contents(api, tenant), {*stored.values()})
    return StateRepairs(forget=[urn for urn, each in stored.items() if each in gone])
