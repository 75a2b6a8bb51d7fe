"""Wires an OpenStack tenant together: its project, its network, its servers, and then its controllers."""

import base64
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import pulumi

from tenantry.clients.talos.image_factory import register_empty
from tenantry.components.addresses import GivenAddresses
from tenantry.components.checks import DependsOn, checked, progress_of
from tenantry.components.component import ChildComponent, Component
from tenantry.components.management import ManagementNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponents, SiteComponentsArgs
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.plan.machine_config import schematics_by_name
from tenantry.sites.cloud.components.controllers import CloudControllers, Files
from tenantry.sites.cloud.plan import marks
from tenantry.sites.cloud.plan.workloads import roles_of
from tenantry.sites.openstack import resources
from tenantry.sites.openstack.api.machines import stopped_servers
from tenantry.sites.openstack.api.project import project_of, required
from tenantry.sites.openstack.components.network import Network
from tenantry.sites.openstack.components.project import TenantScope
from tenantry.sites.openstack.plan import names, workloads
from tenantry.sites.openstack.plan.collections import SERVER_GROUPS
from tenantry.sites.openstack.plan.model import OpenStackPlan, ServerPlan
from tenantry.sites.openstack.plan.servers import HARD


class OpenStackComponents(SiteComponents):
    def __init__(self, plan: OpenStackPlan, args: SiteComponentsArgs) -> None:
        super().__init__([])
        self._plan, self._args = plan, args
        self._scope = TenantScope(plan, args)
        self._network = network = Network(self._scope, args)
        self.listener_addresses = {
            each.listener: network.address_of(each.key) for each in plan.load_balancers if each.listener
        }
        api = pulumi.Output.from_input(network.api_address)
        nodes = {
            each.name: network.address_of(each.name) if each.name in plan.floating_ips else api
            for each in plan.servers
        }
        self.addresses = GivenAddresses(None if plan.tenant.is_hosted else api, nodes)

    def declare_machines(self, boot_config: Callable[[str], pulumi.Output[str]]) -> DependsOn:
        plan = self._plan
        parent = ChildComponent("tenantry:openstack:Servers", "servers", self._args.parent)
        images = {key: self._image(key, url, parent) for key, url in plan.images.items()}
        groups = {key: self._server_group(key, policy, parent) for key, policy in plan.server_groups.items()}
        servers: list[OwnResource] = []
        last_in: dict[str, OwnResource] = {}
        for each in plan.servers:
            # Nova fails servers that are placed at once in a group that must not share a host.
            waits = each.is_new and plan.server_groups[each.group] == HARD
            after = [last_in[each.group]] if waits and each.group in last_in else []
            servers.append(
                self._server(each, parent, images.get(each.image), groups.get(each.group), boot_config, after)
            )
            last_in[each.group] = servers[-1]
        parent.register_outputs({})
        self.machines = [*servers, *self._network.ways_in]
        return self.machines

    def install_controllers(
        self, cluster: TalosCluster, namespace: ManagementNamespace
    ) -> list[pulumi.CustomResource]:
        plan, tenant = self._plan, self._plan.tenant
        if plan.record.makes_credentials:
            self._keep_provisioner(namespace)
        # A pull request cannot change a credential that was given, and its preview may hold a lesser one.
        keeps_config = tenant.is_unreviewed and not plan.record.makes_credentials
        return CloudControllers(
            tenant=tenant,
            drivers=workloads.drivers_of(tenant),
            servers=workloads.servers_of(plan.access),
            api_address=self._network.api_address,
            credentials={role: self._files_of(role) for role in roles_of(tenant)},
            unchanged_files=[workloads.CONFIG_FILE] if keeps_config else [],
        ).install(cluster, namespace, self._args.parent)

    def problems(self) -> list[str]:
        return self._stopped_machines()

    @cached_property
    def _stopped_machines(self) -> Callable[[], list[str]]:
        tenant = self._plan.tenant
        return stopped_servers(required(project_of(tenant), tenant.name), self._plan)

    def details(self, node: str) -> Mapping[str, object]:
        machine = next(each for each in self._plan.cluster.machines if each.name == node)
        return {"serverType": machine.size.model}

    def _image(self, key: str, url: str, parent: Component) -> OwnResource:
        plan = self._plan
        ready: DependsOn = [self._scope.record]
        if url and any(each.is_empty for each in schematics_by_name(plan.cluster).values()):
            ready = checked(
                [self._scope.record], register_empty, plan.cluster.image_factory, progress_of(parent)
            )
        inputs = {"key": key, "url": url, "method": plan.tenant.site.image_import}
        return OwnResource(resources.Image, key, parent, ready, place=vars(plan.place), **inputs)

    def _server_group(self, key: str, policy: str, parent: Component) -> OwnResource:
        exists = key in self._plan.contents.own(SERVER_GROUPS)
        login = {} if exists else self._scope.nova_login
        return self._scope.own(resources.ServerGroup, key, parent, key=key, policy=policy, **login)

    def _server(
        self,
        planned: ServerPlan,
        parent: Component,
        image: OwnResource | None,
        group: OwnResource | None,
        boot_config: Callable[[str], pulumi.Output[str]],
        after: list[OwnResource],
    ) -> OwnResource:
        machine = planned.machine
        to_make: dict[str, Any] = {}
        if planned.is_new and image and group:
            labels = {
                marks.POOL: machine.pool,
                names.ADDRESS: str(machine.private_address),
                names.IMAGE: planned.image,
            }
            to_make = {
                "labels": labels,
                "location": planned.location,
                "flavor_id": planned.flavor_id,
                "image_id": image.output("object_id"),
                "group_id": group.output("object_id"),
                "boot_volume": planned.boot_volume,
                "user_data": boot_config(planned.name),
                **self._scope.nova_login,
            }
        return self._scope.own(
            resources.Server,
            planned.name,
            parent,
            # Pulumi deletes in the reverse order, and a server holds on to each of these.
            [self._network.ports[planned.name], *filter(None, [image, group]), *after],
            key=planned.name,
            identity=machine.identity,
            ca=self._args.ca_fingerprint,
            **to_make,
        )

    def _config_of(self, role: str) -> pulumi.Output[str]:
        login = pulumi.Output.all(*self._scope.login_for(role))
        config = login.apply(lambda each: workloads.cloud_config(self._plan, role, *each))
        return pulumi.Output.secret(config)

    def _files_of(self, role: str) -> Files:
        ca = {workloads.CA_FILE: self._plan.access.ca} if self._plan.access.ca else {}
        return {workloads.CONFIG_FILE: self._config_of(role), **ca}

    def _keep_provisioner(self, namespace: ManagementNamespace) -> None:
        """Keystone never shows a secret again, so `recover` needs this copy. No pod mounts it."""
        config = self._config_of(names.PROVISIONER)
        data = config.apply(lambda text: {workloads.CONFIG_FILE: base64.b64encode(text.encode()).decode()})
        metadata = {"name": workloads.PROVISIONER_SECRET, "namespace": namespace.name}
        pulumi.CustomResource(
            workloads.SECRET_TYPE,
            self._scope.child_name(workloads.PROVISIONER_SECRET),
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data},
            opts=namespace.inside(self._scope),
        )
