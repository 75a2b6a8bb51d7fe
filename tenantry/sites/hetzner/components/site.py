"""Wires a Hetzner tenant together: its project's objects, then its servers, then its controllers."""

from collections.abc import Callable, Mapping
from functools import cached_property

import pulumi

from tenantry.clients import secrets
from tenantry.clients.talos.image_factory import register_empty
from tenantry.components.addresses import GivenAddresses
from tenantry.components.checks import DependsOn, checked, progress_of
from tenantry.components.component import ChildComponent, Component
from tenantry.components.management import ManagementNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponents, SiteComponentsArgs
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.plan.external_services import server_at
from tenantry.fleet.plan.machine_config import schematics_by_name
from tenantry.sites.cloud.components.controllers import CloudControllers
from tenantry.sites.cloud.plan import marks
from tenantry.sites.cloud.plan.workloads import roles_of
from tenantry.sites.hetzner import resources
from tenantry.sites.hetzner.api.client import connect
from tenantry.sites.hetzner.api.machines import stopped_servers
from tenantry.sites.hetzner.components.project import Project, in_project
from tenantry.sites.hetzner.plan.model import HetznerPlan, ServerPlan
from tenantry.sites.hetzner.plan.workloads import TOKEN_FILE, drivers_of


class HetznerComponents(SiteComponents):
    def __init__(self, plan: HetznerPlan, args: SiteComponentsArgs) -> None:
        super().__init__([])
        self._plan, self._args = plan, args
        self._servers = {each.name: each for each in plan.servers}
        self._project = project = Project(plan, args)
        balanced = {
            each.listener: project.load_balancers[each.name].output("address") for each in plan.load_balancers
        }
        self.listener_addresses = {key: address for key, address in balanced.items() if key}
        self.addresses = GivenAddresses(
            balanced.get(None),
            {each.name: project.primary_ips[each.primary_ip].output("address") for each in plan.servers},
        )

    def declare_machines(self, boot_config: Callable[[str], pulumi.Output[str]]) -> DependsOn:
        cluster, parent = self._plan.cluster, self._args.parent
        group = ChildComponent("tenantry:hetzner:Servers", "servers", parent)
        servers = [self._server(each, group, boot_config) for each in self._plan.servers]
        group.register_outputs({})
        # A node is started only once its load balancers can send to it.
        needed = [*servers, *self._project.load_balancers.values()] or [self._project.network]
        self.machines = needed
        if any(each.is_empty for each in schematics_by_name(cluster).values()):
            self.machines = checked(needed, register_empty, cluster.image_factory, progress_of(parent))
        return self.machines

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]:
        tenant = self._plan.tenant
        reference = tenant.site.token_of(tenant.name, tenant.spec.id)
        token = pulumi.Output.secret(secrets.resolve(reference, f"the Hetzner token of {tenant.name}"))
        return CloudControllers(
            tenant=tenant,
            drivers=drivers_of(tenant),
            servers=[server_at("endpoint", tenant.site.endpoint)],
            api_address=self._project.api_address,
            credentials={role: {TOKEN_FILE: token} for role in roles_of(tenant)},
            # A pull request cannot change the token, and its preview may hold a read-only one.
            unchanged_files=[TOKEN_FILE] if tenant.is_unreviewed else [],
        ).install(cluster, namespace, self._args.parent)

    def problems(self) -> list[str]:
        return self._stopped_machines()

    @cached_property
    def _stopped_machines(self) -> Callable[[], list[str]]:
        return stopped_servers(connect(self._plan.tenant), self._plan)

    def details(self, node: str) -> Mapping[str, object]:
        if (server := self._servers.get(node)) is None:
            return {}
        return {"location": server.location, "serverType": server.machine.size.model}

    def _server(
        self, planned: ServerPlan, parent: Component, boot_config: Callable[[str], pulumi.Output[str]]
    ) -> OwnResource:
        project, machine = self._project, planned.machine
        # Hetzner deletes none of these while a server uses it, and Pulumi deletes in the reverse order.
        used = [project.network, project.firewall, project.primary_ips[planned.primary_ip]]
        if planned.placement_group:
            used.append(project.placement_groups[planned.placement_group])
        return in_project(
            self._plan,
            resources.Server,
            planned.name,
            parent,
            used,
            name=planned.name,
            identity=machine.identity,
            labels={marks.POOL: machine.pool, marks.CA: self._args.ca_fingerprint},
            location=planned.location,
            server_type=machine.size.model,
            image=planned.image or 0,
            primary_ip=planned.primary_ip,
            private_address=str(machine.private_address or ""),
            placement_group=planned.placement_group or "",
            user_data=boot_config(planned.name) if planned.is_new else pulumi.Output.secret(""),
        )
