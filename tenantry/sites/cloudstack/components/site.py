"""Wires a CloudStack tenant together: its project's objects, then its VMs, then its controllers."""

from collections.abc import Callable, Mapping
from functools import cached_property

import pulumi

from tenantry.clients.connections import certificates_in
from tenantry.components.addresses import GivenAddresses
from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent, Component
from tenantry.components.management import ManagementNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponents, SiteComponentsArgs
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.plan.cluster import Machine
from tenantry.fleet.plan.external_services import server_at
from tenantry.sites.cloud.components.controllers import CloudControllers, Files
from tenantry.sites.cloud.components.hosted import hosted_address
from tenantry.sites.cloud.plan.workloads import roles_of
from tenantry.sites.cloudstack import resources
from tenantry.sites.cloudstack.api.client import connect, read_keys
from tenantry.sites.cloudstack.api.machines import CloudStackMachines
from tenantry.sites.cloudstack.components.project import Project
from tenantry.sites.cloudstack.plan import marks, workloads
from tenantry.sites.cloudstack.plan.model import CloudStackPlan, project_of
from tenantry.sites.cloudstack.plan.roles import CSI_NODE


class CloudStackComponents(SiteComponents):
    def __init__(self, plan: CloudStackPlan, args: SiteComponentsArgs) -> None:
        super().__init__([])
        self._plan, self._args = plan, args
        self._nodes = {each.name: each for each in plan.cluster.machines}
        self._project = Project(plan, args)
        public = {key: each.output("address") for key, each in self._project.load_balancers.items()}
        first = public.pop("")
        self._api_address = hosted_address(plan.cluster, args) if plan.tenant.is_hosted else first
        self.listener_addresses = public
        self.addresses = GivenAddresses(
            None if plan.tenant.is_hosted else first, dict.fromkeys(self._nodes, first)
        )

    def declare_machines(self, boot_config: Callable[[str], pulumi.Output[str]]) -> DependsOn:
        project = self._project
        group = ChildComponent("tenantry:cloudstack:Vms", "vms", self._args.parent)
        vms = [self._vm(each, group, boot_config) for each in self._nodes.values()]
        group.register_outputs({})
        # A node is started only once it can be reached, and can go out.
        self.machines = [*vms, *project.load_balancers.values(), *project.firewalls]
        return self.machines

    def after_rollout(self, cluster: TalosCluster) -> list[pulumi.CustomResource]:
        group = ChildComponent("tenantry:cloudstack:Joined", "joined", self._args.parent)
        identities = {name: each.identity for name, each in self._nodes.items()}
        erasure = self._project.declare(
            resources.UserDataErasure, "user-data", group, [cluster.rollout], identities=identities
        )
        group.register_outputs({})
        return [erasure]

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]:
        tenant = self._plan.tenant
        return CloudControllers(
            tenant=tenant,
            drivers=workloads.drivers_of(tenant, self._plan.disk_offering_id),
            servers=[server_at("endpoint", tenant.site.endpoint)],
            api_address=self._api_address,
            credentials={role: self._files(role) for role in roles_of(tenant)},
            node_credentials=self._files(CSI_NODE) if tenant.has_csi else {},
            # A pull request cannot change these keys, and its preview is not given them.
            unchanged_files=[workloads.CONFIG_FILE] if project_of(tenant) and tenant.is_unreviewed else [],
        ).install(cluster, namespace, self._args.parent)

    def problems(self) -> list[str]:
        return self._stopped_machines()

    @cached_property
    def _stopped_machines(self) -> Callable[[], list[str]]:
        tenant = self._plan.tenant
        return CloudStackMachines(connect(tenant.site), tenant.name, project_of(tenant)).stopped(
            [*self._nodes]
        )

    def details(self, node: str) -> Mapping[str, object]:
        machine = self._nodes[node]
        return {
            "serverType": machine.size.model,
            **({"talosPort": machine.talos_port} if machine.talos_port else {}),
        }

    def _files(self, role: str) -> Files:
        tenant = self._plan.tenant
        config = pulumi.Output.all(self._project.network.output("project_id"), *self._key_of(role)).apply(
            lambda values: workloads.cloud_config(tenant, *values)
        )
        trust = {workloads.CA_FILE: "".join(certificates_in(ca))} if (ca := tenant.site.ca_file) else {}
        return {workloads.CONFIG_FILE: pulumi.Output.secret(config), **trust}

    def _key_of(self, role: str) -> list[pulumi.Input[str]]:
        tenant = self._plan.tenant
        if key := self._project.keys.get(role):
            return [key.output("api_key"), key.output("secret_key")]
        if tenant.is_unreviewed:
            return ["", ""]
        pair = tenant.site.grant(tenant.name).keys.by_role()[role]
        return [*read_keys(pair, f"the {role} key of {tenant.name}")]

    def _vm(
        self, machine: Machine, parent: Component, boot_config: Callable[[str], pulumi.Output[str]]
    ) -> OwnResource:
        plan, project = self._plan, self._project
        template, group = (
            plan.template_of(machine.pool),
            marks.affinity_group_name(plan.tenant.name, machine.pool),
        )
        after = [project.network, project.templates[template], project.affinity_groups[group]]
        return project.declare(
            resources.Vm,
            machine.name,
            parent,
            [*after, project.load_balancers[""]] if machine.talos_port else after,
            identity=machine.identity,
            pool=machine.pool,
            private_address=str(machine.private_address),
            talos_port=machine.talos_port or None,
            offering=machine.size.model,
            disk=machine.size.disk,
            template=template,
            affinity_group=group,
            user_data=boot_config(machine.name)
            if machine.name in plan.new_machines
            else pulumi.Output.secret(""),
            user_data_limit=plan.tenant.site.user_data_limit,
        )
