"""The VMs that a tenant still has but no longer wants, and the volumes that their going leaves behind."""

from collections.abc import Iterator, Mapping

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.plan.cluster import LeavingMachine, Size
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.backing import is_host_local
from tenantry.sites.proxmox.plan.evacuation import hosts_of
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.plan.vms import VmPlan, machine_of
from tenantry.sites.proxmox.settings import ProxmoxSettings


def leaving_machines(
    tenant: Tenant[ProxmoxSettings], layout: Layout, ledger: Ledger, snapshot: Snapshot
) -> Iterator[LeavingMachine]:
    are_volumes_shared = not all(map(is_host_local, ledger.storages.values()))
    for node, host in hosts_of(snapshot).items():
        if (entry := ledger.nodes.get(node)) and entry.retired:
            is_reachable = snapshot.is_online(host)
            # A host that is only cut off from the others still runs its VMs.
            is_off = host in tenant.site.powered_off and host in snapshot.dead_hosts
            yield LeavingMachine(
                machine_of(tenant, layout, node, entry, Size()),
                is_reachable,
                holds_volumes=are_volumes_shared and not (is_reachable or is_off),
            )


def check_silent_hosts(leaving: tuple[LeavingMachine, ...], snapshot: Snapshot) -> Iterator[Finding]:
    """Refuses to give up on a VM whose host is still in the cluster. Its node may be at work."""
    hosts = hosts_of(snapshot)
    for each in leaving:
        host = hosts[each.machine.name]
        if not (each.is_reachable or snapshot.reports_offline(host)):
            problem = (
                f"{each.machine.name} must leave, but its host {host} is in the cluster and does not answer"
            )
            yield failed("host-offline", f"{problem}; check pveproxy and pvestatd there, and run again")


def check_fencing(
    tenant: Tenant[ProxmoxSettings], leaving: tuple[LeavingMachine, ...], snapshot: Snapshot
) -> Iterator[Finding]:
    """Refuses a restore while an old member or a writer of a shared volume may still run.

    The old members would go on as a second cluster, and the backup cannot say who has which volume now.
    """
    hosts = hosts_of(snapshot)
    unfenced = {
        hosts[each.machine.name]
        for each in leaving
        if each.holds_volumes or (each.machine.is_control_plane and not each.is_reachable)
    }
    if old := [each.machine for each in leaving if each.machine.is_control_plane and not each.is_reachable]:
        vms = ", ".join(f"VM {each.handle} on {hosts[each.name]}" for each in old)
        yield warning(
            "vm-left-over", f"{vms} would boot as a second cluster; docs/hosts.md says how to prevent it"
        )
    for host in sorted(unfenced - {*tenant.site.powered_off}):
        yield failed(
            "host-not-fenced",
            f"{host} may only be cut off, and its VMs would go on beside the restored cluster. Switch it "
            "off, and add it to the site's `lost` and `poweredOff`",
        )


def check_unreachable_vms(
    tenant: Tenant[ProxmoxSettings], leaving: tuple[LeavingMachine, ...], snapshot: Snapshot
) -> Iterator[Finding]:
    """Warns of each leaving VM that cannot be deleted yet."""
    hosts = hosts_of(snapshot)
    for each in leaving:
        if not each.is_reachable:
            node, host = each.machine.name, hosts[each.machine.name]
            text = f"VM {each.machine.handle} ({node}) stays on {host} until that is back"
            if each.holds_volumes:
                settings = "`poweredOff`" if host in tenant.site.lost else "`lost` and `poweredOff`"
                text += (
                    f". It may still write to its volumes, so they do not move until {host} is in the "
                    f"site's {settings}. Switch that host off first"
                )
            yield warning("vm-left-over", text)


def stranded_volumes(
    tenant: Tenant[ProxmoxSettings], vms: tuple[VmPlan, ...], snapshot: Snapshot
) -> dict[str, tuple[str, ...]]:
    """Returns the host-local volumes of each host on which the plan leaves no node that could use them."""
    served = {
        vm.host if vm.migrates or vm.vmid not in snapshot.guests else snapshot.guests[vm.vmid].host
        for vm in vms
        if vm.machine.pool != CONTROL_PLANE or tenant.control_plane_is_schedulable
    }
    return {host: volumes for host, volumes in sorted(snapshot.local_volumes.items()) if host not in served}


def check_stranded_volumes(stranded: Mapping[str, tuple[str, ...]]) -> Iterator[Finding]:
    for host, volumes in stranded.items():
        problem = f"{host} holds volumes of this tenant, but no node that could use them"
        yield warning("volumes-stranded", f"{problem}: {', '.join(map(_name_of, volumes))}")


def volume_effects(
    ledger: Ledger, stranded: Mapping[str, tuple[str, ...]], snapshot: Snapshot
) -> Iterator[Effect]:
    """Names each volume that this very run leaves behind."""
    before = snapshot.ledger.nodes if snapshot.ledger else {}
    left = {
        host
        for node, host in hosts_of(snapshot).items()
        if node in ledger.nodes
        and not before[node].retired
        and (ledger.nodes[node].retired or ledger.nodes[node].host != before[node].host)
    }
    for host in sorted(left):
        for volume in stranded.get(host, ()):
            text = f"volume {_name_of(volume)} cannot follow: its pod waits for a node on {host}"
            yield Effect(text, True)
        if host in snapshot.dead_hosts and any(map(is_host_local, ledger.storages.values())):
            yield Effect(f"any volume on {host} cannot follow: its pod waits until that host is back", True)


def _name_of(volume_id: str) -> str:
    """Returns the name of the PersistentVolume, which the CSI driver puts in the volume's."""
    name = volume_id.rpartition(":")[2].rpartition("/")[2].partition(".")[0]
    return name[name.index("pvc-") :] if "pvc-" in name else name
