"""A Proxmox site, its clusters and the Pulumi runner, faked in memory.

Plans, refusals, drift and health verdicts come from the product's own pure code. Only the I/O is faked.
"""

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from tenantry.automation.engine.events import Change
from tenantry.automation.engine.runner import Runner
from tenantry.clients.kubernetes.health import HealthChecker
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import FileError
from tenantry.fleet.health.readiness import ExpectedNode, NodeState, WorkloadState
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.sites.proxmox.diagnose.inventory import HostSize, ProxmoxInventory, live_tenant, unlisted_vmids
from tenantry.sites.proxmox.plan import access, workloads
from tenantry.sites.state import SiteState
from tests.support import fleets

RUN_SECONDS = 2


def kubeconfig_of(name):
    return f"the admin kubeconfig of {name}"


@dataclass(frozen=True)
class FakeStack:
    """Has what the reconciler reads of a StoredStack."""

    name: str
    on_site: SiteState
    endpoint: str
    nodes: list
    expires: datetime
    clean_stamp: str
    resources = pending = ()

    def admin_credential(self, kind):
        return kubeconfig_of(self.name)


class FakeSite:
    """Is one site. A test changes it as an administrator or an outage would."""

    def __init__(self):
        self.snapshot = fleets.EMPTY
        self.acl, self.offline_hosts = set(), set()
        # If this is set, reading the site fails with it.
        self.error = ""
        self.reads = 0
        # Why each of these tenants' ledgers cannot be read.
        self.damaged = {}

    def vm(self, node):
        """Returns the node's VM, or None if it is gone."""
        vmids = {name: vmid for each in self.snapshot.ledgers.values() for name, vmid in each.vmids.items()}
        return self.snapshot.guests.get(vmids[node])

    def change_vm(self, node, **changes):
        vm = replace(self.vm(node), **changes)
        self.snapshot = replace(self.snapshot, guests={**self.snapshot.guests, vm.vmid: vm})

    def delete_vm(self, node):
        self.snapshot = fleets.without_vm(self.vm(node).vmid, self.snapshot)

    def retire(self, tenant, node):
        ledger = self.snapshot.ledgers[tenant]
        nodes = {**ledger.nodes, node: ledger.nodes[node].model_copy(update={"retired": True})}
        ledgers = {**self.snapshot.ledgers, tenant: ledger.model_copy(update={"nodes": nodes})}
        self.snapshot = replace(self.snapshot, ledgers=ledgers)

    def inventory(self):
        self.reads += 1
        if self.error:
            raise TemporaryError(self.error)
        ledgers, guests = self.snapshot.ledgers, self.snapshot.guests
        hosts = [
            HostSize(each.name, each.name not in self.offline_hosts, 64, 256 * 2**30)
            for each in self.snapshot.hosts
        ]
        free = frozenset(unlisted_vmids(ledgers, guests))
        return ProxmoxInventory(
            tenants={name: live_tenant(each, guests, free, hosts) for name, each in ledgers.items()},
            hosts=hosts,
            ledgers=ledgers,
            guests=guests,
            free_vmids=free,
            damaged=dict(self.damaged),
            storages=frozenset(map(access.storage_id, ledgers)),
            acl=frozenset(self.acl),
        )

    def plan(self, tenant):
        if tenant.clashes and tenant.name not in self.snapshot.ledgers:
            raise FileError(tenant.clashes)
        return fleets.plan(tenant, fleets.seen_by(tenant.name, self.snapshot))

    def apply(self, plan, *, refresh):
        """Like Pulumi, it undoes changes made by hand only after a refresh."""
        before, after = self.snapshot, fleets.applied(plan, self.snapshot)
        untouched = (
            {} if refresh else {vmid: vm for vmid, vm in before.guests.items() if vmid in after.guests}
        )
        self.snapshot = replace(after, guests=after.guests | untouched)
        if refresh or plan.is_new:
            for identity in workloads.identities(plan.tenant):
                holders = identity.user, identity.token(plan.ledger.token_generation)
                self.acl |= {(each.path, each.role, holder) for each in identity.rights for holder in holders}

    def remove(self, name):
        for vm in self.snapshot.guests.values():
            if vm.pool == access.pool_id(name):
                self.snapshot = fleets.without_vm(vm.vmid, self.snapshot)
        ledgers = {other: each for other, each in self.snapshot.ledgers.items() if other != name}
        self.snapshot = replace(self.snapshot, ledgers=ledgers)


class FakeNodeRecords:
    """Has the methods of a NodeRecordStore."""

    def __init__(self):
        self.records = {}

    def use_kubeconfig(self, kubeconfig):
        pass

    def texts(self):
        return {tenant: each.encode() for tenant, each in self.records.items()}

    def get(self, tenant):
        return self.records.get(tenant, NodeRecord())

    def update(self, tenant, change):
        self.records[tenant] = change(self.get(tenant))
        return self.records[tenant]


class FakeWorld:
    """Holds the sites, the clusters and the stacks that all replicas share. It is also their Observer."""

    def __init__(self, clock, sites):
        """`sites` has the settings of each site by its name. Their endpoints must differ."""
        self.clock = clock
        self.sites = {name: FakeSite() for name in sites}
        self._by_endpoint = {settings["endpoint"]: self.sites[name] for name, settings in sites.items()}
        self.stacks, self._site_of = {}, {}
        # The Nodes that are not Ready although their machines run.
        self.hung_nodes = set()
        # The namespace and name of each controller's Deployment.
        self.deployments = set()
        # By tenant: what its runs raise, and the changes that only a full refresh finds.
        self.errors, self.hidden_drift = {}, {}
        # The runs of these tenants do not end until they are cancelled, and the removals of these nodes stop
        # halfway. `yield_turn` lets the test go on.
        self.blocked, self.yield_turn = set(), None
        # Each operation that was asked for, such as "up acme" or "start acme-cp-1".
        self.calls = []
        self.lock_breakers = {}
        self.reads = Counter()
        self.node_records = FakeNodeRecords()
        # By tenant: the runner and the tenant of the last run that got as far as its plan.
        self.last_runs = {}

    def inventory(self, settings):
        return self._by_endpoint[settings.endpoint].inventory()

    def available_deployments(self, kubeconfig):
        self.reads["deployments"] += 1
        return set(self.deployments)

    def health_checker(self, kubeconfig, management_kubeconfig):
        self.reads["health"] += 1
        cluster = self.cluster_of(kubeconfig)
        return nullcontext(HealthChecker(cluster, cluster if management_kubeconfig else None))

    def cluster_of(self, kubeconfig):
        """Returns None for a cluster that has been destroyed."""
        name = kubeconfig.removeprefix(kubeconfig_of(""))
        return (
            _FakeCluster(self, self._site_of[name], self.stacks[name].nodes) if name in self.stacks else None
        )

    def start_machine(self, tenant, node):
        self.calls.append(f"start {node}")
        self.sites[tenant.spec.site].change_vm(node, status="running")

    def take_backup(self, runner, tenant, occasion):
        self.begin(f"{occasion} backup", tenant, runner)
        return f"backups/{tenant.name}"

    def remove_machine(self, runner, tenant, recorder, order):
        self.begin(f"remove {order.node} of", tenant, runner)
        site = self.sites[tenant.spec.site]
        if not order.begun_on:
            order.confirm()
            order.begin("its identity", f"post-mortems/{order.node}")
        site.change_vm(order.node, status="stopped")
        while order.node in self.blocked:
            self.yield_turn()
        site.delete_vm(order.node)
        self.hung_nodes.discard(order.node)

    def destroy(self, runner, tenant, recorder, *, delete_volumes, forget_controllers, recorded):
        self.begin("destroy with volumes" if delete_volumes else "destroy", tenant, runner)
        self.sites[tenant.spec.site].remove(tenant.name)
        del self.stacks[tenant.name]
        runner.backend.checkpoints_of(tenant.name)[0].unlink()
        return []

    def begin(self, operation, tenant, runner):
        self.calls.append(f"{operation} {tenant.name}")
        self.clock.advance(RUN_SECONDS)
        while tenant.name in self.blocked:
            runner.cancellation.check()
            self.yield_turn()
        if tenant.name in self.errors:
            raise self.errors[tenant.name]

    def apply(self, tenant, backend, *, refresh):
        site = self._site_of[tenant.name] = self.sites[tenant.spec.site]
        plan = site.plan(tenant)
        site.apply(plan, refresh=refresh)
        if refresh or plan.is_new:
            self.deployments |= {
                (each.namespace, each.name) for each in workloads.controller_workloads(tenant)
            }
            self.hidden_drift.pop(tenant.name, None)
        checkpoint = backend.checkpoints_of(tenant.name)[0]
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        checkpoint.write_text("\n".join(self.calls))
        self.stacks[tenant.name] = FakeStack(
            tenant.name,
            SiteState(site.snapshot.ledgers[tenant.name].encode()),
            plan.cluster.endpoint,
            [
                ExpectedNode(each.name, str(each.address), False, each.is_control_plane)
                for each in plan.cluster.machines
            ],
            self.clock.now() + timedelta(days=365),
            backend.stamp_of(tenant.name),
        )
        return self.stacks[tenant.name]


@dataclass(frozen=True)
class _FakeCluster:
    world: FakeWorld
    site: FakeSite
    expected: list

    def nodes(self):
        return {
            each.name: NodeState(self._is_ready(each.name), "", "", {}, frozenset()) for each in self.expected
        }

    def workload(self, workload):
        self.world.reads[workload.cluster] += 1
        return self.state_of(workload)

    def state_of(self, workload):
        exists = (workload.namespace, workload.name) in self.world.deployments
        return WorkloadState(1, 1, True, "", ()) if exists else None

    def _is_ready(self, node):
        vm = self.site.vm(node)
        is_running = vm is not None and vm.status == "running" and vm.host not in self.site.offline_hosts
        return is_running and node not in self.world.hung_nodes


@dataclass(frozen=True)
class FakeRunner(Runner):
    world: FakeWorld = field(kw_only=True)

    def up(self, tenant, recorder, *, refresh, remake_lost=False, clean_stamp=""):
        self.world.lock_breakers[tenant.name] = self.lock_breaker(recorder.note)
        self.world.begin("refresh" if refresh else "remake" if remake_lost else "up", tenant, self)
        site, tenant = self.world.sites[tenant.spec.site], self.with_current_nodes(tenant)
        recorder.plan = site.plan(tenant) if tenant.scaled_pools else None
        self.world.last_runs[tenant.name] = self, tenant
        return self.world.apply(tenant, self.backend, refresh=refresh)

    def with_current_nodes(self, tenant):
        live = tenant.scaled_pools and self.world.sites[tenant.spec.site].inventory().tenants.get(tenant.name)
        return tenant.with_nodes(self.node_record, live.machines) if live else tenant

    def find_drift(self, tenant, recorder):
        self.world.begin("preview", tenant, self)
        if tenant.name in self.world.hidden_drift:
            recorder.changes.append(Change("update", *self.world.hidden_drift[tenant.name]))

    def stored(self, tenant):
        return self.world.stacks[tenant.name]
