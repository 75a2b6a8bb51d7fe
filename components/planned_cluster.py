"""Declares one tenant's resources from its plan. Their names and types are in users' state, so they stay."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import NotRequired, TypedDict

import pulumi
import pulumi_kubernetes

from tenantry.clients.hosted.observation import Observation, observe
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.components import add_ons, autoscaler, ca_rotation, dns_names, listeners, preflight, restore
from tenantry.components.addresses import AddressedPlan, once_given
from tenantry.components.boot_configs import boot_config
from tenantry.components.component import RootComponent
from tenantry.components.hosted.control_plane import HostedControlPlane
from tenantry.components.kubernetes_provider import kubernetes_provider
from tenantry.components.management import ManagementNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.readiness_gate import await_readiness
from tenantry.components.run_options import RunOptions
from tenantry.components.secret_values import SecretValues
from tenantry.components.site import SiteComponents, SiteComponentsArgs
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan, Machine
from tenantry.fleet.plan.hosted.refusals import refused_rotation
from tenantry.fleet.plan.hosted.values import control_plane_values
from tenantry.fleet.plan.installations import all_installations
from tenantry.fleet.plan.machine_config import schematics_by_name
from tenantry.provider import talos
from tenantry.provider.hosted import ManagementGuard
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.sites import kind_of
from tenantry.sites.plans import SitePlan


class Node(TypedDict):
    """One node of a cluster."""

    pool: str
    address: str
    """Where it is dialled. Nodes behind NAT may share it."""
    private_address: NotRequired[str]
    """Its address in the tenant's own network. Behind NAT, that is what `talosctl --nodes` takes."""
    details: Mapping[str, object]
    """What its kind of site says of it, such as Proxmox's `vmid` and `host`."""


class PlannedCluster(RootComponent):
    endpoint: pulumi.Output[str]
    """The URL of the Kubernetes API."""

    nodes: pulumi.Output[Mapping[str, Node]]
    """Every node, by its name in Kubernetes."""

    listeners: pulumi.Output[Mapping[str, str]]
    """The address of each listener, by its key."""

    talosconfig: pulumi.Output[str]
    """The admin's talosconfig, as a secret."""

    def __init__(self, plan: SitePlan, run: RunOptions, opts: pulumi.ResourceOptions | None = None) -> None:
        tenant = plan.cluster.tenant
        timeout = tenant.fleet.timeout(run.ready_timeout)
        management = management_kubeconfig(tenant)
        if tenant.is_hosted and run.rotate_ca:
            raise refused_rotation(tenant.name)
        preflight.check_plan(plan)
        observed = observe(management, tenant.name) if management and tenant.is_hosted else Observation()
        super().__init__("tenantry:index:TenantCluster", tenant.name, opts)

        for effect in plan.effects if pulumi.runtime.is_dry_run() else ():
            pulumi.log.info(str(effect), self)
        secrets = self._declare_secrets(plan.cluster, observed, run)
        secret_values = SecretValues(plan.cluster, [secrets], self)
        serial = self._declare_serial(plan, secrets, secret_values)
        software = self._declare_software(plan.cluster, observed, secrets, run, [serial] if serial else [])
        guards = [secrets, software, *self._declare_schematics(plan.cluster, software)]
        hosted = None
        if tenant.is_hosted:
            hosted = HostedControlPlane(plan.cluster, observed, secrets, [*guards], timeout, run, self)
            guards.append(hosted.endpoint)
        hosted_address = hosted.address if hosted else None
        site = kind_of(tenant.site).declare(
            plan,
            SiteComponentsArgs(
                self,
                guards,
                secrets.output("fingerprint"),
                serial.output("serial") if serial else 0,
                current_ca=ca_rotation.current_ca(secrets),
                hosted_address=hosted_address,
            ),
        )
        addressed = AddressedPlan(plan.cluster, site.addresses, hosted_address)
        machines = site.declare_machines(
            partial(boot_config, addressed, secrets.output("bundle"), secret_values)
        )
        cluster = TalosCluster(
            addressed, secrets, guards, machines, timeout, run, self, secret_values, hosted
        )
        add_ons.revoke_removed_people(plan.cluster, cluster, software)
        installed: list[pulumi.CustomResource] = [
            *add_ons.install(plan.cluster, cluster, self, site.problems, timeout)
        ]
        in_cluster = listeners.declare(
            plan.cluster, cluster, [*installed], timeout, self, is_restoring=bool(run.restore_from)
        )
        installed += [*in_cluster.releases, *site.after_rollout(cluster)]
        if management and tenant.has_ccm:
            namespace = ManagementNamespace(
                tenant.name, management, software, self, [hosted.host] if hosted else []
            )
            installed += site.install_controllers(cluster, namespace)
            if tenant.autoscaler:
                installed.append(autoscaler.install(tenant.autoscaler, cluster, namespace, self))
        self._listeners = {**site.listener_addresses, **in_cluster.addresses}
        dns_names.declare(addressed, self._listeners, secrets.output("fingerprint"), guards, self)
        self._cluster = cluster
        self._when_ready = await_readiness(
            cluster, installed, site.problems, management, timeout, run.excused
        )
        if tenant.is_host:
            inputs = {"kubeconfig": cluster.kubeconfig, "tenant": tenant.name}
            OwnResource(ManagementGuard, "hosting", self, self._when_ready, **inputs)

        self.endpoint = pulumi.Output.from_input(
            addressed.apply(lambda each: once_given(each.api_address, each.endpoint))
        )
        self.nodes = pulumi.Output.from_input(addressed.apply(partial(_nodes_of, site=site)))
        self.listeners = pulumi.Output.all(self._listeners).apply(lambda resolved: resolved[0])
        self.talosconfig = pulumi.Output.secret(cluster.talosconfig)
        self.register_outputs({})

    @cached_property
    def kubeconfig(self) -> pulumi.Output[str]:
        """The admin's kubeconfig, as a secret. It resolves only once the cluster is ready."""
        waited = pulumi.Output.all(self._cluster.bootstrapped_kubeconfig, self._when_ready)
        return pulumi.Output.secret(waited.apply(lambda values: str(values[0])))

    @cached_property
    def provider(self) -> pulumi_kubernetes.Provider:
        """A Kubernetes provider for the cluster.

        What uses it is made only once the cluster is ready, and deleted while the controllers still run.
        """
        return kubernetes_provider("cluster", self.kubeconfig, self, after=self._when_ready)

    def stack_outputs(self) -> dict[str, pulumi.Output[object]]:
        """Returns the outputs of a tenant's own stack. They do not wait for it to be ready."""
        return {
            "endpoint": self.endpoint,
            "nodes": self.nodes.apply(_flattened),
            "kubeconfig": pulumi.Output.secret(self._cluster.kubeconfig),
            "talosconfig": self.talosconfig,
            **({"listeners": self.listeners} if self._listeners else {}),
        }

    def _declare_secrets(self, plan: ClusterPlan, observed: Observation, run: RunOptions) -> OwnResource:
        # On a site that keeps no record, only a hosted tenant's namespace shows that it is live.
        recorded_ca = plan.recorded_ca or (observed.ca if plan.recorded_serial is None else None)
        return OwnResource(
            talos.Secrets,
            "secrets",
            self,
            tenant=plan.tenant.name,
            site=plan.tenant.spec.site,
            site_address=plan.site_address,
            contract=plan.contract,
            recorded_ca=recorded_ca or "",
            **restore.secrets_inputs(plan, run),
            **ca_rotation.secrets_inputs(plan, run),
        )

    def _declare_serial(
        self, plan: SitePlan, secrets: OwnResource, secret_values: SecretValues
    ) -> OwnResource | None:
        """Declares the guard against an outdated state, on a site that can keep a serial."""
        cluster = plan.cluster.without_given_addresses()
        if cluster.recorded_serial is None:
            return None
        nodes = {machine.name: NodeSpec.of(cluster, machine).model_dump() for machine in cluster.machines}
        releases = [asdict(each) for each in all_installations(cluster)]
        hosted = [control_plane_values(cluster)] if cluster.tenant.is_hosted else []
        declared = digest([nodes, releases, plan.site_settings, *hosted])
        return OwnResource(
            talos.Serial,
            "serial",
            self,
            tenant=cluster.tenant.name,
            # A changed secret and new CAs raise the serial too.
            digest=pulumi.Output.concat(secret_values.counted_in(declared), ca_rotation.current_ca(secrets)),
            recorded=cluster.recorded_serial,
            is_from_a_backup=secrets.output("is_from_a_backup"),
        )

    def _declare_software(
        self,
        plan: ClusterPlan,
        observed: Observation,
        secrets: OwnResource,
        run: RunOptions,
        after: Sequence[OwnResource],
    ) -> OwnResource:
        settings = plan.tenant.settings
        return OwnResource(
            talos.Software,
            "software",
            self,
            after,
            secrets=secrets.output("bundle"),
            talos=str(settings.talos),
            kubernetes=str(settings.kubernetes),
            **_address_inputs(plan, observed),
            networks={
                **({} if plan.is_api_address_given else {"the API's address": str(plan.api_address)}),
                "podSubnet": str(settings.pod_subnet),
                "serviceSubnet": str(settings.service_subnet),
                "cni": settings.cni,
            },
            is_unborn=plan.never_bootstrapped,
            is_hosted=plan.tenant.is_hosted or None,
            in_force=run.in_force or None,
        )

    def _declare_schematics(self, plan: ClusterPlan, after: OwnResource) -> list[OwnResource]:
        """Registers each schematic with the Image Factory. The site's kind sees to the empty one."""
        return [
            OwnResource(
                talos.RegisteredSchematic,
                name,
                self,
                [after],
                factory=plan.image_factory,
                extensions=list(each.extensions),
                kernel_args=list(each.kernel_args) or None,
            )
            for name, each in schematics_by_name(plan).items()
            if not each.is_empty
        ]


def _nodes_of(plan: ClusterPlan, site: SiteComponents) -> Mapping[str, Node]:
    def node(machine: Machine) -> Node:
        found = Node(
            pool=machine.pool, address=once_given(machine.address), details=site.details(machine.name)
        )
        if machine.private_address:
            found["private_address"] = str(machine.private_address)
        return found

    return {each.name: node(each) for each in plan.machines}


def _flattened(nodes: Mapping[str, Node]) -> dict[str, object]:
    return {
        name: {**{key: value for key, value in each.items() if key != "details"}, **each["details"]}
        for name, each in nodes.items()
    }


def _address_inputs(plan: ClusterPlan, hosted: Observation) -> dict[str, object]:
    """Returns where `Software` asks the nodes. Addresses that are given come only after that guard."""
    addresses = [str(each.route) for each in plan.allocated_machines]
    if not plan.is_api_address_given:
        return {"addresses": addresses, "endpoint": plan.endpoint}
    endpoint = "" if plan.api_address == UNALLOCATED else plan.endpoint
    servers = {"servers": sorted(map(str, hosted.servers))} if hosted.servers else {}
    observed = {"addresses": addresses, "endpoint": endpoint, **servers}
    return {"addresses": [], "endpoint": "", "observed": observed}
