"""Decides what becomes of a tenant's VMs on the hosts that fleet.yaml lists as `draining` or `lost`.

A VM is migrated where that can work. Any other node is replaced, as if the tenant's file had retired it.
The ledger remembers those, so that they stay retired when their host comes back.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.backing import is_host_local
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.snapshot import Snapshot, Survey, VmConfig
from tenantry.sites.proxmox.plan.vms import VmPlan
from tenantry.sites.proxmox.settings import ProxmoxSettings

# A guest with one of these sees its host's own CPU, and may crash on another.
_HOST_CPU_TYPES = ("host", "max")
_PASSED_THROUGH = ("hostpci", "usb")


@dataclass(frozen=True)
class Evacuation:
    # The host that each migrating node leaves.
    migrated: Mapping[str, str] = field(default_factory=dict)
    # Why each of the other nodes is replaced.
    replaced: Mapping[str, str] = field(default_factory=dict)
    # Those of the reasons that can wait for a window, since the node's host is up.
    deferrable: Mapping[str, str] = field(default_factory=dict)

    def without_deferrable(self) -> "Evacuation":
        due = {node: reason for node, reason in self.replaced.items() if node not in self.deferrable}
        return replace(self, replaced=due)

    def effects(self, vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[Effect]:
        """Says for the preview what happens to each VM."""
        for vm in vms:
            if source := self.migrated.get(vm.machine.name):
                yield Effect(f"{vm.machine.name} (VM {vm.vmid}) migrates from {source} to {vm.host}", False)
        for node, reason in self.replaced.items():
            if snapshot.ledger and not snapshot.ledger.nodes[node].retired:
                vmid = snapshot.ledger.vmids[node]
                yield Effect(f"{node} (VM {vmid}) is replaced by a node with a new name: {reason}", True)


def hosts_of(snapshot: Snapshot) -> dict[str, str]:
    """Returns the host of each recorded node whose VM exists. A VM that is half made is in no list."""
    ledger = snapshot.ledger
    return {
        node: snapshot.guests[vmid].host if vmid in snapshot.guests else ledger.nodes[node].host
        for node, vmid in (ledger.vmids.items() if ledger else ())
        if ledger and vmid not in snapshot.free_vmids
    }


def plan_evacuation(site: ProxmoxSettings, snapshot: Snapshot) -> Evacuation:
    migrated, replaced, deferrable, ledger = {}, {}, {}, snapshot.ledger
    for node, host in hosts_of(snapshot).items():
        if ledger is None or node in ledger.replaced:
            continue
        if host in snapshot.dead_hosts:
            replaced[node] = f"{host} is lost"
        elif host in site.draining and (config := snapshot.configs.get(ledger.vmids[node])):
            if reason := _reason_against_migration(site, node, ledger, config, snapshot):
                replaced[node] = f"{host} is draining, and {reason}"
                if not ledger.nodes[node].retired:
                    deferrable[node] = replaced[node]
            else:
                migrated[node] = host
    return Evacuation(migrated, replaced, deferrable)


def with_retired(tenant: Tenant[ProxmoxSettings], nodes: Collection[str]) -> Tenant[ProxmoxSettings]:
    """Returns the tenant as it would be if its file named these nodes in `retired` too."""
    if not nodes:
        return tenant
    retired = list(dict.fromkeys([*tenant.spec.retired, *nodes]))
    return replace(tenant, spec=tenant.spec.model_copy(update={"retired": retired}), cache={})


def _reason_against_migration(
    site: ProxmoxSettings, node: str, ledger: Ledger, config: VmConfig, snapshot: Snapshot
) -> str | None:
    guest, options = snapshot.guests[ledger.vmids[node]], config.options
    if any(is_host_local(each) and config.volumes_on(name) for name, each in ledger.storages.items()):
        return "it has a host-local volume"
    if config.cpu_type in _HOST_CPU_TYPES:
        return f"its CPU type {config.cpu_type} is unsafe to migrate"
    if any(key.startswith(_PASSED_THROUGH) for key in options):
        return "it has a device of the host's"
    others = [host for host in snapshot.hosts if site.takes_vms(host.name)]
    for storage in (config.boot_storage, *(disk.storage for disk in ledger.nodes[node].hardware.disks)):
        if storage and others and not any(storage in host.storages for host in others):
            return f"no other host has its storage {storage}"
    if "parent" in options:
        return "it has a snapshot"
    # The plugin would ask HA to move it, which takes Sys.Console on /, and so a shell on every host.
    if guest.is_ha_resource:
        return "HA manages it (migrate it by hand to keep it)"
    if not snapshot.may_migrate:
        return "the provisioner lacks VM.Migrate (docs/hosts.md)"
    return None


def check_data_disks(
    tenant: Tenant[ProxmoxSettings], evacuation: Evacuation, snapshot: Snapshot
) -> Iterator[Finding]:
    """Refuses to replace a wanted node that has data disks, while its host is up and so the data is too."""
    for node, reason in evacuation.deferrable.items():
        disks = snapshot.ledger.nodes[node].hardware.disks if snapshot.ledger else ()
        if disks and node in tenant.virtual_nodes:
            yield failed(
                "cannot-change",
                f"{node} would lose its data disks: {reason}, so it cannot migrate. Move its VM by hand, "
                "or give up the data by naming the node in the tenant's `retired`",
            )


def check_quorum(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[Finding]:
    """Refuses to replace the control-plane nodes of lost hosts if the others cannot outvote them."""
    ledger = snapshot.ledger
    if ledger is None or ledger.never_bootstrapped:
        return
    hosts = {node: host for node, host in hosts_of(snapshot).items() if tenant.pool_of(node) == CONTROL_PLANE}
    # One that is on its way out may still be a member. Only etcd knows, and the rollout asks it.
    if any(ledger.nodes[node].retired and snapshot.is_online(host) for node, host in hosts.items()):
        return
    members = {node: host for node, host in hosts.items() if not ledger.nodes[node].retired}
    dead = sorted(node for node, host in members.items() if host in snapshot.dead_hosts)
    if dead and 2 * len(dead) >= len(members):
        is_off = all(members[node] in tenant.site.powered_off for node in dead)
        first = "" if is_off else "switch it off, add it to `poweredOff`, and "
        yield failed(
            "quorum-lost",
            f"etcd has no quorum without {', '.join(dead)}, whose host is lost. Bring the host back, or "
            f"{first}run: tenantry restore {tenant.name}",
        )


def check_listed_hosts(site: ProxmoxSettings, survey: Survey) -> Iterator[Finding]:
    """Warns of each host in `draining` or `lost` that the listing has no effect on."""
    known = [host.name for host in survey.hosts]
    for setting, names in (("draining", site.draining), ("lost", site.lost)):
        for name in names:
            has_guests = any(guest.host == name for guest in survey.guests.values())
            if name not in known and not has_guests:
                problem = f"`{setting}` names {name}, which is no host of the cluster"
                yield warning("host-unknown", f"{problem}; {suggestion(name, known)}")
            elif setting == "lost" and not survey.reports_offline(name):
                problem = f"`lost` names {name}, but the cluster reports it online"
                yield warning(
                    "host-not-lost",
                    f"{problem}, so none of its nodes is replaced; remove it, or move it to `draining`",
                )
            elif has_guests and survey.reports_offline(name) and name not in site.lost:
                problem = f"{name} is draining, but offline, so its VMs stay on it"
                yield warning("host-offline", f"{problem}; bring it back, or name it in `lost`")
