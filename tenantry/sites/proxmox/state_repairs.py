"""Finds the resources in a stack's state that the Proxmox plugin would fail on, or harm another tenant by.

The plugin asks a VM's own host to read or delete it, and goes to the host that the state names.
"""

from collections.abc import Collection, Mapping, Sequence

from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox import state
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.snapshot import Guest
from tenantry.sites.proxmox.plan.vms import is_shared_image
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.state import StateRepairs, StoredResource


def repairs_for(
    tenant: Tenant[ProxmoxSettings],
    plan: ProxmoxPlan | None,
    resources: Sequence[StoredResource],
    guests: Mapping[int, Guest],
    online: Collection[str],
) -> StateRepairs:
    """Returns the repairs before an update to this plan, or before a destroy if there is none.

    A VM that is forgotten stays in the ledger, from which it is deleted once its host is back.
    """
    site, forgotten, moved = tenant.site, set(), []

    def is_out_of_reach(host: str, *, is_wanted: bool) -> bool:
        return host not in online and (not is_wanted if plan else host in site.lost)

    wanted = {vm.machine.name for vm in plan.vms} if plan else set()
    for vm in state.vms_in(resources):
        if (guest := guests.get(int(vm.id))) is None:
            continue
        is_anothers = guest.pool not in (None, access.pool_id(tenant.name))
        if is_anothers or is_out_of_reach(guest.host, is_wanted=vm.name in wanted):
            forgotten.add(vm.name)
        elif guest.host != vm.outputs["nodeName"] and guest.host in online:
            moved.append(vm.urn)
    images = []
    planned = {vm.image.resource_name for vm in plan.vms} if plan else set()
    for image in state.images_in(resources):
        host = image.outputs["nodeName"]
        # A shared one is fetched again, so that the state names a host that stays.
        is_rehomed = plan and is_shared_image(image.name) and site.is_emptying(host)
        is_wanted = image.name in planned
        if is_out_of_reach(host, is_wanted=is_wanted) or (
            is_rehomed and plan and all(vm.image.host != host for vm in plan.vms)
        ):
            images.append(image.urn)
    machines = [urn for urn, node in state.read(resources).machines.items() if node in forgotten]
    return StateRepairs(forget=[*machines, *images], refresh=moved)
