"""Checks that Proxmox shows what Pulumi's plugin says it made.

The plugin drops what it cannot see from the state without a word, and Proxmox filters its lists
silently, so a gap has to be looked for.
"""

from collections.abc import Iterator
from dataclasses import replace

from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.waiting import wait_until
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.sites.proxmox.api.client import Proxmox, login_for
from tenantry.sites.proxmox.api.images import is_stored
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan

# Proxmox gathers VM statistics every ten seconds.
_VISIBLE_WITHIN_SECONDS = 30


def check_machines(plan: ProxmoxPlan) -> None:
    """Raises unless each planned VM is in the pool, and each image is on its host."""
    _raise_if_missing(list(_missing_machines(Proxmox(login_for(plan.tenant.site)), plan)))


def check_rights(plan: ProxmoxPlan, identity: access.Identity, token: str) -> None:
    """Raises unless both the controller's user and its token have each of its ACLs."""
    rows = Proxmox(login_for(plan.tenant.site)).get("/access/acl")
    shown = {(row["path"], row["roleid"], row["ugid"]) for row in rows}
    _raise_if_missing(
        [
            f"role {right.role} on {right.path} for {holder}"
            for right in identity.rights
            for holder in (identity.user, token.partition("=")[0])
            if (right.path, right.role, holder) not in shown
        ]
    )


def check_token_sees_every_vm(plan: ProxmoxPlan, token: str, clock: Clock = SYSTEM_CLOCK) -> None:
    """Waits until the CCM's token sees every planned VM, and raises if it never does.

    The CCM deletes a Node that is not Ready if it cannot see its VM, and every Node starts out so.
    """
    api = Proxmox(replace(login_for(plan.tenant.site), token=token))

    def unseen() -> list[str]:
        seen = {row["vmid"] for row in api.get("/cluster/resources", type="vm")}
        return [f"VM {vm.vmid} ({vm.machine.name})" for vm in plan.vms if vm.vmid not in seen]

    heading = (
        f"The CCM was not started, because it would delete Nodes: its token {token.partition('=')[0]} "
        "cannot see these VMs. Check that role TenantryCCM has VM.Audit, and that no ACL on /vms hides them."
    )
    wait_until(unseen, clock.time() + _VISIBLE_WITHIN_SECONDS, heading, clock=clock)


def stopped_machines(plan: ProxmoxPlan) -> list[str]:
    """Names the VMs that were stopped when the plan was made, and still are.

    Kubernetes takes a minute to miss a Node, and cannot say why.
    """
    suspects = [vm for vm in plan.vms if vm.was_stopped]
    if not suspects:
        return []
    rows = Proxmox(login_for(plan.tenant.site)).get("/cluster/resources", type="vm")
    stopped = {row["vmid"] for row in rows if row.get("status") == "stopped"}
    return [
        f"VM {vm.vmid} ({vm.machine.name}) is stopped: --refresh starts it"
        for vm in suspects
        if vm.vmid in stopped
    ]


def _missing_machines(api: Proxmox, plan: ProxmoxPlan) -> Iterator[str]:
    pool = access.pool_id(plan.tenant.name)
    rows = api.get("/cluster/resources")
    pooled = {row["vmid"]: row["node"] for row in rows if row["type"] == "qemu" and row.get("pool") == pool}
    online = {row["node"] for row in rows if row["type"] == "node" and row.get("status") == "online"}
    for vm in plan.vms:
        if vm.vmid not in pooled:
            yield f"VM {vm.vmid} ({vm.machine.name}) in pool {pool}"
        elif vm.migrates and pooled[vm.vmid] != vm.host:
            yield f"VM {vm.vmid} ({vm.machine.name}) on {vm.host}, to which it should have migrated"
    for image in dict.fromkeys(vm.image for vm in plan.vms if vm.image.host in online):
        if not is_stored(api, image):
            yield f"image {image.volume_id} on {image.host}"


def _raise_if_missing(missing: list[str]) -> None:
    if missing:
        heading = (
            "Proxmox does not show these, although the stack has them. If they were deleted or moved by "
            "hand, run again with --refresh; if not, the provisioner has lost the right to see them."
        )
        raise TenantryError(bullet_list(heading, missing))
