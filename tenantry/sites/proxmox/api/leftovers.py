"""Deals with what a run that was killed, or lost a reply, left on a site without the state knowing."""

import time
from collections.abc import Collection, Iterator

from tenantry.clients.waiting import Progress, wait_until
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, escape, login_for
from tenantry.sites.proxmox.api.snapshots import find_pool, is_free
from tenantry.sites.proxmox.plan import access, ledger
from tenantry.sites.proxmox.plan.layout import VMIDS_PER_TENANT, layout_for
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.vms import is_image_of
from tenantry.sites.proxmox.settings import ProxmoxSettings

# The plugin gives a download as long.
_TASK_SECONDS = 1800
_OWN_TASK_TYPES = ("qmcreate", "qmdestroy", "qmstart", "qmstop", "qmshutdown", "resize", "download")


def wait_for_tasks(tenant: Tenant[ProxmoxSettings], progress: Progress) -> None:
    """Waits until Proxmox has ended the tenant's tasks, which it goes on with after a run has died.

    They are found by VMID or image name, because a VM that is being made is not in its pool yet.
    """
    api = Proxmox(login_for(tenant.site))
    first = layout_for(tenant.site, tenant.name, tenant.spec.id).first_vmid

    def is_the_tenants(subject: str) -> bool:
        return (
            0 <= int(subject) - first < VMIDS_PER_TENANT
            if subject.isdigit()
            else is_image_of(tenant.name, subject)
        )

    def running() -> list[str]:
        tasks = (
            row
            for row in api.get("/cluster/tasks")
            if not row.get("endtime") and row["type"] in _OWN_TASK_TYPES
        )
        own = [row for row in tasks if is_the_tenants(str(row.get("id", "")))]
        # A host that died lists its last tasks for ever.
        online = {row["node"] for row in api.get("/nodes") if row["status"] == "online"} if own else ()
        return [f"task {row['type']} of {row['id']} on {row['node']}" for row in own if row["node"] in online]

    wait_until(running, time.time() + _TASK_SECONDS, "An earlier run's tasks did not end.", progress)


def clean_up(
    tenant: Tenant[ProxmoxSettings],
    plan: ProxmoxPlan | None,
    stored_ids: Collection[str],
    progress: Progress,
) -> None:
    """Deletes the tenant's retired VMs, images and users that are in neither the plan nor the state."""
    api = Proxmox(login_for(tenant.site))
    pool = find_pool(api, access.pool_id(tenant.name))
    if plan is None and pool:
        return
    online = {row["node"] for row in api.get("/nodes") if row["status"] == "online"}
    if pool:
        for member in _retired_vms(pool, tenant.name):
            if member["node"] in online and str(member["vmid"]) not in stored_ids:
                delete_vm(api, member, tenant.name, progress)
    wanted = {vm.image.volume_id for vm in plan.vms} if plan else set()
    for host, volume in _images(api, tenant, online):
        if volume not in wanted and volume not in stored_ids:
            progress(f"deleting image {volume} on {host}, which an earlier run left")
            task = api.remove(f"/nodes/{host}/storage/{tenant.site.images}/content/{escape(volume)}")
            api.wait_for_task(task, f"delete image {volume}")
    _delete_unwanted_users(api, tenant.name, plan, stored_ids, progress)


def _delete_unwanted_users(
    api: Proxmox, tenant: str, plan: ProxmoxPlan | None, stored_ids: Collection[str], progress: Progress
) -> None:
    wanted = {identity.user for identity in plan.identities} if plan else set()
    unwanted = {access.identity(tenant, each).user for each in access.CONTROLLERS} - wanted
    if not unwanted:
        return
    for user in api.get("/access/users"):
        name, is_marked = user["userid"], access.bears_mark(user.get("comment", ""), tenant)
        if name in unwanted and is_marked and name not in stored_ids:
            progress(f"deleting user {name}, which an earlier run left")
            api.remove(f"/access/users/{name}")


def delete_pool(tenant: Tenant[ProxmoxSettings]) -> None:
    """Deletes the tenant's pool. That is safe, since Proxmox refuses if the pool has a member."""
    Proxmox(login_for(tenant.site)).remove("/pools", poolid=access.pool_id(tenant.name))


def delete_vm(api: Proxmox, member: Row, tenant: str, progress: Progress) -> None:
    """Stops and deletes a member of the tenant's pool, but only if it bears the tenant's mark."""
    path = f"/nodes/{member['node']}/qemu/{member['vmid']}"
    config = api.find(f"{path}/config")
    if config and access.bears_mark(config.get("description", ""), tenant):
        progress(f"deleting VM {member['vmid']}")
        api.wait_for_task(api.post(f"{path}/status/stop"), f"stop VM {member['vmid']}")
        try:
            api.wait_for_task(api.remove(path), f"delete VM {member['vmid']}")
        except ProxmoxError as error:
            # The right to a VM comes from its pool, so a delete repeated after a lost reply gets a 403.
            if not (error.status == 403 and is_free(api, member["vmid"])):
                raise


def _retired_vms(pool: Row, tenant: str) -> list[Row]:
    recorded = ledger.decode(pool.get("comment", ""), tenant)
    retired = {vmid for node, vmid in recorded.vmids.items() if recorded.nodes[node].retired}
    return [member for member in pool["members"] if member.get("vmid") in retired]


def _images(
    api: Proxmox, tenant: Tenant[ProxmoxSettings], hosts: Collection[str]
) -> Iterator[tuple[str, str]]:
    storage = tenant.site.images
    for row in api.get("/cluster/resources", type="storage"):
        if (row["storage"], row.get("status")) == (storage, "available") and row["node"] in hosts:
            for file in api.get(f"/nodes/{row['node']}/storage/{storage}/content", content="import"):
                if is_image_of(tenant.name, file["volid"].rpartition("/")[2]):
                    yield row["node"], file["volid"]
            if row.get("shared"):
                return
