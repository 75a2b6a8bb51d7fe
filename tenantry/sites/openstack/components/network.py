"""Declares a tenant's network, and the floating IPs that lead into it."""

from ipaddress import IPv4Address

import pulumi
from pulumi_openstack import networking

from tenantry.components import checks
from tenantry.components.component import ChildComponent
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponentsArgs
from tenantry.sites.cloud.components.hosted import hosted_address
from tenantry.sites.openstack import resources
from tenantry.sites.openstack.components.load_balancers import LoadBalancer
from tenantry.sites.openstack.components.project import TenantScope
from tenantry.sites.openstack.plan import collections, firewall, names
from tenantry.sites.openstack.plan.load_balancers import allowed_cidrs
from tenantry.sites.openstack.plan.model import Forwarding
from tenantry.sites.openstack.plan.snapshot import ipv4_among

# The addresses above these are the plan's to give.
_MOST_FOR_NEUTRON = 256


class Network(ChildComponent):
    def __init__(self, scope: TenantScope, args: SiteComponentsArgs) -> None:
        super().__init__("tenantry:openstack:TenantNetwork", "network", args.parent)
        self._scope, self._plan = scope, scope.plan
        plan, name = scope.plan, scope.plan.tenant.name
        self._network = scope.marked(networking.Network, collections.NETWORKS, name, self, name=name)
        self._subnet = self._declare_subnet()
        external = plan.external_network[0]
        self._router = scope.marked(
            networking.Router, collections.ROUTERS, name, self, name=name, external_network_id=external
        )
        self._interface = self._declare_interface()
        # By key.
        self.floating_ips: dict[str, networking.FloatingIp] = {}
        # What must exist before a node is dialled.
        self.ways_in: list[pulumi.CustomResource] = []
        for planned in plan.load_balancers:
            balancer = LoadBalancer(scope, planned, self._subnet, self._sources_of, self)
            self._declare_floating_ip(planned.key, balancer.port_id)
            self.ways_in += balancer.listeners
        if vip := plan.cluster.private_vip:
            self._declare_floating_ip(names.endpoint(name), self._vip_port(vip).output("object_id"))
        self.api_address = (
            hosted_address(plan.cluster, args)
            if plan.tenant.is_hosted
            else self.address_of(names.endpoint(name))
        )
        self._group = self._declare_security_group()
        self.ports = {
            each.name: self._port(
                each.name,
                each.inner_address,
                security_group_id=self._group.output("object_id"),
                vip=str(vip) if vip and each.is_control_plane else "",
            )
            for each in plan.cluster.machines
        }
        for key in self.ports.keys() & plan.floating_ips:
            self._declare_floating_ip(key, self.ports[key].output("object_id"))
        self.ways_in += [*self.floating_ips.values(), self._group]
        self.register_outputs({})

    def address_of(self, key: str) -> pulumi.Output[str]:
        """A run that writes nothing goes by the address that it observed, if there was one."""
        if not checks.are_due() and (observed := self._plan.public_address(key)):
            return pulumi.Output.from_input(str(observed))
        return self.floating_ips[key].address

    def _router_addresses(self) -> pulumi.Output[list[str]]:
        """The observed ones come first, since the state's are outdated if the gateway was set again."""
        if observed := self._plan.contents.router_addresses:
            return pulumi.Output.from_input(observed)
        return self._router.external_fixed_ips.apply(
            lambda fixed: ipv4_among(each["ip_address"] for each in fixed or ())
        )

    def _sources_of(self, planned: Forwarding) -> pulumi.Input[list[str]]:
        if not planned.admits_router:
            return list(planned.sources)
        tenant = self._plan.tenant
        return self._router_addresses().apply(
            lambda router: allowed_cidrs(firewall.api_sources(tenant, router))
        )

    def _declare_subnet(self) -> networking.Subnet:
        name, subnet = self._plan.tenant.name, self._plan.cluster.subnet
        last = subnet[min(_MOST_FOR_NEUTRON, subnet.num_addresses // 2)]
        return self._scope.marked(
            networking.Subnet,
            collections.SUBNETS,
            name,
            self,
            name=name,
            network_id=self._network.id,
            cidr=str(subnet),
            gateway_ip=str(subnet[1]),
            allocation_pools=[{"start": str(subnet[2]), "end": str(last)}],
        )

    def _declare_interface(self) -> networking.RouterInterface:
        scope, live = self._scope, self._plan.contents.router_interface
        return networking.RouterInterface(
            self.child_name(self._plan.tenant.name),
            router_id=self._router.id,
            subnet_id=self._subnet.id,
            # The plugin does not read that field back.
            opts=scope.options(self, live.id if live else None, ignored=["forceDestroy"]),
        )

    def _declare_floating_ip(self, key: str, port_id: pulumi.Input[str]) -> None:
        self.floating_ips[key] = self._scope.marked(
            networking.FloatingIp,
            collections.FLOATING_IPS,
            key,
            self,
            [self._interface],
            # The external network may be renamed.
            ["pool"],
            pool=self._plan.external_network[1],
            port_id=port_id,
        )

    def _declare_security_group(self) -> OwnResource:
        tenant = self._plan.tenant
        key = names.security_group(tenant.name)
        api = "" if tenant.spec.firewall.egress is None else self.api_address
        rules = pulumi.Output.all(api, self._router_addresses()).apply(
            lambda addresses: firewall.rules_of(tenant, self._plan.record.endpoint, *addresses)
        )
        return self._scope.own(resources.SecurityGroup, key, self, key=key, rules=rules)

    def _vip_port(self, vip: IPv4Address) -> OwnResource:
        """It only reserves the address. What is sent there is filtered at the node that holds it."""
        return self._port(names.vip_port(self._plan.tenant.name), vip)

    def _port(self, key: str, address: IPv4Address, **inputs: pulumi.Input[str]) -> OwnResource:
        return self._scope.own(
            resources.Port,
            key,
            self,
            key=key,
            network_id=self._network.id,
            subnet_id=self._subnet.id,
            address=str(address),
            **inputs,
        )
