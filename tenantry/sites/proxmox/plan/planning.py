"""Plans everything that a Proxmox tenant consists of, from the files and one snapshot."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, Severity, raise_for_failures
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan, static_machines
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import PlanContext, SitePlan
from tenantry.sites.proxmox.plan import (
    access,
    backing,
    evacuation,
    hardware_edits,
    leaving,
    orphans,
    ownership,
    user_cfg,
    vm_warnings,
    workloads,
)
from tenantry.sites.proxmox.plan.edits import check_node_edits, next_ledger
from tenantry.sites.proxmox.plan.hardware import hotplugs_nics
from tenantry.sites.proxmox.plan.layout import Layout, layout_for
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network import changes, firewall, isolation
from tenantry.sites.proxmox.plan.network.firewall import VmFirewall
from tenantry.sites.proxmox.plan.placement.allocation import allocate
from tenantry.sites.proxmox.plan.placement.capacity import Capacity
from tenantry.sites.proxmox.plan.placement.placer import Placer
from tenantry.sites.proxmox.plan.snapshot import Orphan, Snapshot
from tenantry.sites.proxmox.plan.vms import VmPlan, check_cpu_types, planned_vms
from tenantry.sites.proxmox.settings import ProxmoxSettings


@dataclass(frozen=True)
class ProxmoxPlan(SitePlan):
    tenant: Tenant[ProxmoxSettings]
    layout: Layout
    # Its `ca` is empty until the Secrets resource supplies the fingerprint.
    ledger: Ledger
    # The storages that the ledger names already, which makes their volumes this tenant's.
    owned_storages: frozenset[str]
    identities: tuple[access.Identity, ...]
    vms: tuple[VmPlan, ...]
    # By VMID. Empty if the tenant has no rules. A hosted control plane's address is UNALLOCATED here.
    firewalls: Mapping[int, VmFirewall]
    changes_image: bool
    shared_storages: frozenset[str]
    # The VMs whose NICs Proxmox would still change at once, although they are to wait for a power cycle.
    hotplugging: tuple[int, ...]
    # Each would make Proxmox refuse to create the VM that gets its VMID.
    stale_drives: tuple[Orphan, ...]
    # What the tenant takes of Proxmox's user.cfg once this is applied.
    user_cfg_bytes: int

    @property
    def placement(self) -> Mapping[str, str]:
        return {**self.new_machines, **{vm.machine.name: vm.host for vm in self.vms if vm.migrates}}

    @property
    def site_settings(self) -> object:
        return [
            # The run fills in both CAs after this is read, and the serial follows the newest by itself.
            self.ledger.with_fields(ca="", current_ca="").encode(),
            [asdict(each) for each in self.identities],
            [each.inputs() for each in self.firewalls.values()],
            self.tenant.site.controllers_for(self.tenant.name).model_dump(mode="json"),
        ]


def plan(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot, context: PlanContext) -> ProxmoxPlan:
    """Returns the tenant's plan, or raises a `RefusalError` if applying it would be unsafe."""
    planned = {each.tenant.name: each.ledger for each in context.plans if isinstance(each, ProxmoxPlan)}
    others = {name: each for name, each in {**snapshot.ledgers, **planned}.items() if name != tenant.name}
    snapshot = replace(snapshot, ledgers=others)
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    evacuating = evacuation.plan_evacuation(tenant.site, snapshot)
    replaced = snapshot.ledger.replaced if snapshot.ledger else ()
    data_losses = list(
        evacuation.check_data_disks(evacuation.with_retired(tenant, replaced), evacuating, snapshot)
    )
    # A restore or a recovery must not fail for a node that can stay where it is.
    if context.defers_replacements or (data_losses and context.purpose != "apply"):
        evacuating, data_losses = evacuating.without_deferrable(), []
    replaced = (*replaced, *evacuating.replaced)
    tenant = evacuation.with_retired(tenant, replaced)
    if tenant.has_ccm and not tenant.is_hosted and snapshot.management_address == layout.vip:
        problem = "this is the management cluster, so it can have no controllers; set `ccm: false`"
        raise FileError([tenant.document.finding(("ccm",), problem)])
    rules = firewall.rules(tenant, layout, others) if firewall.is_wanted(tenant) else []

    ledger, refusals = next_ledger(tenant, layout, snapshot, rotates=context.rotates)
    has_vms = any(guest.pool == access.pool_id(tenant.name) for guest in snapshot.guests.values())
    recorded = snapshot.ledger
    has_claimed = recorded and recorded.fixed == ledger.fixed and (has_vms or not recorded.never_bootstrapped)
    clashes = ownership.clashes_with(ledger, others, has_own_segment=layout.has_own_segment)
    findings = [
        *refusals,
        *check_node_edits(tenant, ledger, snapshot),
        *hardware_edits.check_edits(tenant, ledger, snapshot),
        *data_losses,
        *evacuation.check_listed_hosts(tenant.site, snapshot),
        *(evacuation.check_quorum(tenant, snapshot) if context.purpose == "apply" else ()),
        *ownership.check_recorded_vms(tenant.name, snapshot),
        *([] if has_claimed else clashes.values()),
        *ownership.check_ceded_vms(tenant.name, ledger, snapshot),
        *ownership.check_backing(tenant.name, ledger, snapshot),
        *backing.check(tenant, ledger, snapshot),
        *changes.check(tenant, layout, ledger, snapshot),
        *(isolation.check_site(tenant.site, snapshot) if rules else ()),
        *isolation.exceptions(tenant, rules, snapshot),
        *isolation.further_exceptions(tenant, layout, snapshot),
        *isolation.check_management_access(tenant, rules, snapshot),
    ]
    raise_for_failures(tenant.name, findings)

    capacity = _capacity(tenant, ledger, snapshot)
    placer = Placer(tenant, layout, ledger.storages.values(), snapshot, capacity)
    # A ledger that is begun afresh has nothing to migrate.
    migrating = evacuating.migrated.keys() & ledger.nodes.keys()
    nodes = allocate(tenant, layout, ledger.nodes, snapshot, placer, context.placement, migrating)
    ledger = ledger.with_fields(nodes=nodes, replaced=replaced)
    vms = planned_vms(tenant, layout, nodes, snapshot, migrating)
    going = tuple(leaving.leaving_machines(tenant, layout, ledger, snapshot))
    stranded = leaving.stranded_volumes(tenant, vms, snapshot)
    stale_drives = orphans.cloud_init_drives(vms, snapshot)
    user_cfg_bytes = user_cfg.planned_size(ledger, workloads.identities(tenant))
    fencing = list(leaving.check_fencing(tenant, going, snapshot)) if context.purpose == "restore" else []
    raise_for_failures(
        tenant.name,
        [
            *ownership.check_vmids(layout, vms, snapshot),
            *ownership.check_addresses(layout, vms, snapshot),
            *(leaving.check_silent_hosts(going, snapshot) if context.purpose != "recover" else ()),
            *(check_cpu_types(vms, snapshot) if context.purpose != "recover" else ()),
            *(
                hardware_edits.check_device_limits(tenant, ledger, vms, snapshot)
                if context.purpose == "apply"
                else ()
            ),
            *fencing,
            *_check_growth(ledger, user_cfg_bytes, snapshot, context),
        ],
    )
    return ProxmoxPlan(
        cluster=ClusterPlan(
            tenant=tenant,
            api_address=UNALLOCATED if tenant.is_hosted else layout.vip,
            subnet=layout.subnet,
            machines=(*(vm.machine for vm in vms), *static_machines(tenant)),
            image_factory=tenant.site.image_factory,
            site_address=tenant.site.endpoint,
            contract=ledger.contract,
            recorded_ca=ledger.ca or None,
            recorded_current_ca=ledger.current_ca,
            recorded_as_hosted=snapshot.ledger.is_hosted if snapshot.ledger else None,
            leaving=going,
            recorded_serial=snapshot.ledger.serial if snapshot.ledger else 0,
            load_balancers=layout.load_balancers,
            never_bootstrapped=snapshot.ledger is None or snapshot.ledger.never_bootstrapped,
            connection={
                "kind": "proxmox",
                "endpoint": tenant.site.endpoint,
                "insecure": str(tenant.site.insecure),
            },
        ),
        warnings=(
            *(each for each in findings if each.severity is not Severity.OK),
            *placer.warnings(),
            *fencing,
            *leaving.check_unreachable_vms(tenant, going, snapshot),
            *leaving.check_stranded_volumes(stranded),
            *orphans.check_disks(vms, snapshot),
            *hardware_edits.check_missing_disks(vms, snapshot),
            *vm_warnings.find_warnings(tenant, vms, snapshot),
        ),
        is_new=snapshot.ledger is None,
        new_machines={vm.machine.name: vm.host for vm in vms if vm.vmid in snapshot.free_vmids},
        capacity=tuple(capacity.use()),
        effects=(
            *evacuating.effects(vms, snapshot),
            *hardware_edits.effects(vms, going, layout, snapshot, has_firewall=bool(rules)),
            *changes.effects(tenant, layout, snapshot),
            *leaving.volume_effects(ledger, stranded, snapshot),
            *map(orphans.deletion, stale_drives),
        ),
        deferrable=tuple(f"{node} is replaced: {reason}" for node, reason in evacuating.deferrable.items()),
        may_need_repairs=bool(tenant.site.draining or tenant.site.lost or going),
        tenant=tenant,
        layout=layout,
        ledger=ledger,
        owned_storages=backing.owned_storages(snapshot.ledger, ledger),
        identities=workloads.identities(tenant),
        vms=vms,
        firewalls={
            vm.vmid: firewall.firewall_for_vm(
                tenant.site, layout, nodes[vm.machine.name].slot, vm.hardware.networks, rules
            )
            for vm in vms
            if rules
        },
        changes_image=bool(snapshot.ledger and snapshot.ledger.software != ledger.software),
        shared_storages=frozenset(
            filter(snapshot.is_shared, {*tenant.site.data_disks, *(vm.boot_storage for vm in vms)})
        ),
        hotplugging=tuple(
            vm.vmid
            for vm in vms
            if vm.has_custom_nics and vm.vmid in snapshot.configs and hotplugs_nics(snapshot.configs[vm.vmid])
        ),
        stale_drives=stale_drives,
        user_cfg_bytes=user_cfg_bytes,
    )


def _check_growth(ledger: Ledger, size: int, snapshot: Snapshot, context: PlanContext) -> Iterator[Finding]:
    if context.purpose == "apply" and user_cfg.grows(snapshot.ledger, ledger):
        plans = (each for each in context.plans if isinstance(each, ProxmoxPlan))
        planned = {each.tenant.name: each.user_cfg_bytes for each in plans}
        yield from user_cfg.check_growth({**snapshot.user_cfg_bytes, **planned, ledger.tenant: size})


def _capacity(tenant: Tenant[ProxmoxSettings], ledger: Ledger, snapshot: Snapshot) -> Capacity:
    # VMs that are gone or that migrate are placed again, and must not count twice.
    existing = {
        node: ledger.nodes[node].model_copy(update={"host": host})
        for node, host in evacuation.hosts_of(snapshot).items()
        if node in ledger.nodes
    }
    ledgers = [*snapshot.ledgers.values(), ledger.model_copy(update={"nodes": existing})]
    return Capacity(tenant.site, snapshot, ledgers)
