"""Deals with what a run that was killed, or lost a reply, left on a site without the state knowing."""

import time
from collections.abc import Iterator

from tenantry.clients.waiting import Progress, wait_until
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api import power, volumes
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, escape, login_for
from tenantry.sites.proxmox.api.snapshots import find_pool, is_free
from tenantry.sites.proxmox.plan import access, ledger
from tenantry.sites.proxmox.plan.layout import VMIDS_PER_TENANT, layout_for
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.vms import image_resource_name, is_image_of
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.reports import Leftover

# The plugin gives a download as long.
_TASK_SECONDS = 1800
_OWN_TASK_TYPES = (
    "qmcreate",
    "qmconfig",
    "qmdestroy",
    "qmstart",
    "qmstop",
    "qmshutdown",
    "resize",
    "download",
    "qmigrate",
)
_VM, _IMAGE, _USER, _STORAGE = "VM", "Image", "User", "Storage"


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


def find(tenant: Tenant[ProxmoxSettings], plan: ProxmoxPlan | None) -> list[Leftover]:
    """Lists the tenant's VMs, images, users and storages that the plan lacks, on the hosts that are up."""
    api = Proxmox(login_for(tenant.site))
    leaving = [each.machine for each in plan.cluster.leaving if each.is_reachable] if plan else []
    pool = find_pool(api, access.pool_id(tenant.name)) if leaving or plan is None else None
    if plan is None and pool:
        return []
    members = {str(member.get("vmid")) for member in pool["members"]} if pool else set()
    storages = (
        volumes.unwanted_storages(api, tenant.name, plan.ledger.storages) if plan and tenant.has_csi else ()
    )
    return [
        *(
            Leftover(_VM, each.name, each.handle, is_machine=True)
            for each in leaving
            if each.handle in members
        ),
        *_unwanted_images(api, tenant, plan),
        *_unwanted_users(api, tenant.name, plan),
        *(Leftover(_STORAGE, each, each) for each in storages),
    ]


def delete(tenant: Tenant[ProxmoxSettings], leftover: Leftover, progress: Progress) -> None:
    api = Proxmox(login_for(tenant.site))
    if leftover.label == _VM:
        _delete_retired_vm(api, tenant.name, int(leftover.id), progress)
    elif leftover.label == _IMAGE:
        progress(f"deleting image {leftover.id} on {leftover.location}, which an earlier run left")
        path = f"/nodes/{leftover.location}/storage/{tenant.site.images}/content/{escape(leftover.id)}"
        api.wait_for_task(api.remove(path), f"delete image {leftover.id}")
    elif leftover.label == _STORAGE:
        # Only its definition goes, and no volume.
        progress(f"removing storage {leftover.id}, whose volume class is gone")
        api.remove(f"/storage/{leftover.id}")
    else:
        progress(f"deleting user {leftover.id}, which an earlier run left")
        api.remove(f"/access/users/{leftover.id}")


def delete_cloud_init_drives(plan: ProxmoxPlan, progress: Progress) -> None:
    """Deletes the plan's stale drives, each only if Proxmox still calls its VMID free."""
    api = Proxmox(login_for(plan.tenant.site))
    for drive in plan.stale_drives:
        if is_free(api, drive.vmid):
            progress(f"deleting {drive.volume} on {drive.host}, which a former VM left")
            storage = drive.volume.partition(":")[0]
            path = f"/nodes/{drive.host}/storage/{storage}/content/{escape(drive.volume)}"
            api.wait_for_task(api.remove(path), f"delete {drive.volume}")


def _unwanted_images(
    api: Proxmox, tenant: Tenant[ProxmoxSettings], plan: ProxmoxPlan | None
) -> Iterator[Leftover]:
    storage, wanted = tenant.site.images, {vm.image for vm in plan.vms} if plan else set()
    rows = api.get("/cluster/resources", type="storage")
    online = {row["node"] for row in api.get("/nodes") if row["status"] == "online"}
    for row in rows:
        host, shared = row["node"], bool(row.get("shared"))
        if (row["storage"], row.get("status")) == (storage, "available") and host in online:
            kept = {image.volume_id for image in wanted if shared or image.host == host}
            for file in api.get(f"/nodes/{host}/storage/{storage}/content", content="import"):
                name = file["volid"].rpartition("/")[2]
                if is_image_of(tenant.name, name) and file["volid"] not in kept:
                    yield Leftover(
                        _IMAGE, image_resource_name(name, host, shared=shared), file["volid"], host
                    )
            if shared:
                return


def _unwanted_users(api: Proxmox, tenant: str, plan: ProxmoxPlan | None) -> Iterator[Leftover]:
    wanted = {identity.controller for identity in plan.identities} if plan else set()
    unwanted = {access.identity(tenant, each).user: each for each in access.CONTROLLERS if each not in wanted}
    for user in api.get("/access/users") if unwanted else ():
        if user["userid"] in unwanted and access.bears_mark(user.get("comment", ""), tenant):
            yield Leftover(_USER, unwanted[user["userid"]], user["userid"])


def _delete_retired_vm(api: Proxmox, tenant: str, vmid: int, progress: Progress) -> None:
    """Deletes the VM if the pool still has it, and the ledger on the site calls it retired."""
    pool = find_pool(api, access.pool_id(tenant)) or {}
    for member in (each for each in pool.get("members", ()) if each.get("vmid") == vmid):
        recorded = ledger.decode(pool.get("comment", ""), tenant)
        if any(recorded.nodes[node].retired for node, each in recorded.vmids.items() if each == vmid):
            delete_vm(api, member, tenant, progress)


def delete_pool(tenant: Tenant[ProxmoxSettings]) -> None:
    """Deletes the tenant's pool. That is safe, since Proxmox refuses if the pool has a member."""
    Proxmox(login_for(tenant.site)).remove("/pools", poolid=access.pool_id(tenant.name))


def delete_vm(api: Proxmox, member: Row, tenant: str, progress: Progress) -> None:
    """Stops and deletes a member of the tenant's pool, but only if it bears the tenant's mark."""
    path = f"/nodes/{member['node']}/qemu/{member['vmid']}"
    config = api.find(f"{path}/config")
    if config and access.bears_mark(config.get("description", ""), tenant):
        progress(f"deleting VM {member['vmid']}")
        power.power_off(api, member)
        try:
            # As the plugin does. Without it, Proxmox keeps a VM that is an HA resource or is replicated.
            api.wait_for_task(api.remove(path, purge=1), f"delete VM {member['vmid']}")
        except ProxmoxError as error:
            # The right to a VM comes from its pool, so a delete repeated after a lost reply gets a 403.
            if not (error.status == 403 and is_free(api, member["vmid"])):
                raise
