"""Wires a KubeVirt tenant together: its namespace, then its nodes' addresses, its VMs and its controllers."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address

import pulumi

from tenantry.clients.talos.image_factory import register_empty
from tenantry.clients.waiting import Progress
from tenantry.components import checks
from tenantry.components.addresses import GivenAddresses
from tenantry.components.checks import DependsOn, checked, progress_of
from tenantry.components.component import ChildComponent
from tenantry.components.kubernetes_provider import kubernetes_provider
from tenantry.components.management import ManagementNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponents, SiteComponentsArgs
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.machine_config import schematics_by_name
from tenantry.sites.cloud.api.stopped_servers import StoppedServers
from tenantry.sites.cloud.components.hosted import hosted_address
from tenantry.sites.kubevirt.api import confinement, reports, waits
from tenantry.sites.kubevirt.api.client import HostCluster, site_kubeconfig
from tenantry.sites.kubevirt.api.machines import KubeVirtMachines
from tenantry.sites.kubevirt.components.controllers import controllers_of
from tenantry.sites.kubevirt.components.objects import HostObjects
from tenantry.sites.kubevirt.plan import boundary, nodes, objects
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan, VmPlan
from tenantry.sites.kubevirt.plan.planning import generation_of_new_vms
from tenantry.sites.kubevirt.resources.namespace import Namespace
from tenantry.sites.kubevirt.resources.power import Power


class KubeVirtComponents(SiteComponents):
    def __init__(self, plan: KubeVirtPlan, args: SiteComponentsArgs) -> None:
        super().__init__([])
        self._plan, self._args, self._tenant = plan, args, plan.tenant
        self._kubeconfig = site_kubeconfig(plan.tenant.site.kubeconfig)
        self._connect = partial(HostCluster, self._kubeconfig)
        self._progress = progress_of(args.parent)
        self._api_address = pulumi.Output.from_input(hosted_address(plan.cluster, args))
        read_statuses = partial(reports.statuses, self._connect, plan.tenant.name)
        self._stopped = StoppedServers([each.name for each in plan.vms], read_statuses)

        scope = ChildComponent("tenantry:kubevirt:Host", "host", args.parent)
        self._namespace = self._declare_namespace(scope)
        # A destroy deletes by name wherever the stored kubeconfig leads. So that is stored only once the
        # namespace has shown that it leads to this tenant.
        provider = kubernetes_provider("host", self._kubeconfig, scope, [self._namespace])
        self._group = partial(HostObjects, parent=args.parent, provider=provider)
        scope.register_outputs({})
        self._boundary = self._declare_boundary()
        self._nodes = self._group("Nodes")
        self._addresses = self._declare_services()
        self.addresses = GivenAddresses(None, self._addresses)

    def declare_machines(self, boot_config: Callable[[str], pulumi.Output[str]]) -> DependsOn:
        secrets = [self._declare_secret(each, boot_config) for each in self._plan.vms]
        after = checked([*self._boundary, *secrets], self._prepare_new_vms, self._progress)
        vms = [self._declare_vm(each, after) for each in self._plan.vms]
        staying = [each.name for each in self._plan.vms if each.live]
        power = OwnResource(
            Power, "vms", self._nodes, self._boundary, tenant=self._tenant.name, staying=staying
        )
        self._nodes.register_outputs({})
        # The rollout writes to the record, also for a tenant that has no VM.
        self.machines = [self._namespace, *self._boundary, *vms, power]
        return self.machines

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]:
        group = self._group("Accounts")
        controllers = controllers_of(self._plan, group, self._namespace, self._kubeconfig, self._api_address)
        group.register_outputs({})
        return controllers.install(cluster, namespace, self._args.parent)

    def problems(self) -> list[str]:
        return self._stopped()

    def details(self, node: str) -> Mapping[str, object]:
        return {"namespace": objects.namespace_of(self._tenant.name)}

    def _declare_namespace(self, parent: ChildComponent) -> OwnResource:
        plan, args = self._plan, self._args
        fingerprints = pulumi.Output.all(ca=args.ca_fingerprint, current_ca=args.current_ca)
        return OwnResource(
            Namespace,
            objects.namespace_of(self._tenant.name),
            parent,
            args.guards,
            tenant=self._tenant.name,
            labels=fingerprints.apply(
                lambda each: replace(plan.record, mark=replace(plan.record.mark, **each)).steady_labels()
            ),
            serial=args.serial,
            host_identity=plan.host_identity,
            bootstrapped=plan.record.mark.bootstrapped,
            has_record=plan.has_record,
            is_bound=plan.is_bound,
        )

    def _declare_boundary(self) -> list[pulumi.CustomResource]:
        group, policy = self._group("Boundary"), partial(boundary.control_plane, self._tenant.name)
        to_endpoint = policy("") | {"spec": self._api_address.apply(lambda each: policy(each)["spec"])}
        declared = [group.declare(each, [self._namespace]) for each in (*self._plan.boundary, to_endpoint)]
        group.register_outputs({})
        return declared

    def _declare_services(self) -> dict[str, pulumi.Output[str]]:
        """Returns each node's address. It is asked of the host cluster, since the state's may be old."""
        after = checked(self._boundary, self._confine, self._api_address)
        # They only ask for an address when the Service is made.
        ignored = ["spec.clusterIP", "spec.loadBalancerIP"]
        services = [
            self._nodes.declare(
                nodes.service(self._tenant, each.name, each.needed_address), after, ignore_changes=ignored
            )
            for each in self._plan.vms
        ]
        if not checks.are_due():
            return {each.name: pulumi.Output.from_input(str(each.machine.address)) for each in self._plan.vms}
        made = pulumi.Output.all([each.id for each in services])
        found: pulumi.Output[dict[str, str]] = made.apply(lambda _: asyncio.to_thread(self._await_addresses))
        return {each.name: found[each.name] for each in self._plan.vms}

    def _confine(self, endpoint: str) -> None:
        with self._connect() as api:
            confinement.undo_edits(api, self._tenant, IPv4Address(endpoint), self._progress)
            waits.await_quota(api, self._tenant.name, self._progress)

    def _await_addresses(self) -> dict[str, str]:
        needed = {each.name: each.needed_address for each in self._plan.vms}
        seconds = self._tenant.fleet.timeout(None)
        try:
            with self._connect() as api:
                return waits.await_addresses(api, self._tenant.name, needed, seconds, self._progress)
        except TenantryError as error:
            raise pulumi.RunError(str(error)) from None

    def _prepare_new_vms(self, progress: Progress) -> None:
        """Pulumi would apply a new VM on top of a predecessor that a killed run left out of the state."""
        cluster, machines = self._plan.cluster, KubeVirtMachines(self._connect, self._tenant.name)
        if self._plan.new_machines and any(each.is_empty for each in schematics_by_name(cluster).values()):
            register_empty(cluster.image_factory, progress)
        for each in self._plan.vms:
            if each.has_predecessor:
                machines.delete_predecessor(each.name, progress)

    def _declare_secret(
        self, vm: VmPlan, boot_config: Callable[[str], pulumi.Output[str]]
    ) -> pulumi.CustomResource:
        config = pulumi.Output.secret(nodes.NO_CONFIG) if vm.live else boot_config(vm.name)
        manifest = objects.SECRET.of_tenant(self._tenant.name, vm.name, data=config.apply(nodes.user_data))
        return self._nodes.declare(manifest, [self._namespace], ignore_changes=["data"] if vm.live else None)

    def _declare_vm(self, vm: VmPlan, after: DependsOn) -> pulumi.CustomResource:
        if vm.live:
            # The rollout and the CSI controller edit it. An apply would stop it, and unplug its volumes.
            return self._nodes.declare(nodes.as_it_is(vm.live), after, ignore_changes=["metadata", "spec"])
        generation, address = generation_of_new_vms(self._plan.record.mark), self._addresses[vm.name]
        new = nodes.virtual_machine(self._tenant, vm.machine, generation, self._args.ca_fingerprint, address)
        return self._nodes.declare(new, after, replace_on_changes=["*"], delete_before_replace=True)
