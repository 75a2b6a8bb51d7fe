"""Machines that wait in Talos maintenance mode. The site has no API, so the operator says whose each is."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tenantry.fleet.document import Location
from tenantry.fleet.findings import Finding, unverified
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.cluster import (
    API_PORT,
    TALOS_CONTRACT,
    TALOS_PORT,
    ClusterPlan,
    Link,
    static_machines,
)
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota, location_of
from tenantry.fleet.schema.values import (
    Address,
    AddressRange,
    Model,
    Name,
    Network,
    SecretRef,
    Text,
    Url,
    matching,
)
from tenantry.fleet.tenant import Tenant
from tenantry.sites.interface import ADDRESSES, Claim, Objection, PlanContext, Site, SitePlan

Span = tuple[IPv4Address, IPv4Address]


class Allotment(Model):
    subnet: Network
    machines: AddressRange
    vip: Address
    link: Annotated[Text, matching(r"[a-z][-.a-z0-9]{1,14}", "a network interface such as enp1s0")]
    load_balancers: AddressRange | None = None

    @property
    def spans(self) -> dict[str, Span]:
        named = {"machines": self.machines, "vip": (self.vip, self.vip), "loadBalancers": self.load_balancers}
        return {name: span for name, span in named.items() if span}

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        end = None
        for name, (first, last) in sorted(self.spans.items(), key=lambda pair: pair[1]):
            if not (first <= last and first in self.subnet and last in self.subnet):
                raise ValueError(f"`{name}` must lie in {self.subnet}, from low to high")
            if end and first <= end:
                raise ValueError(f"`{name}` overlaps another of its ranges; move it")
            end = last
        return self


class StaticSite(Site):
    connection_keys = ("kind", "imageFactory")

    kind: Literal["static"]
    image_factory: Url = "https://factory.talos.dev"
    tenants: dict[Name, Allotment] = Field(default_factory=dict)

    def inputs_of(self, tenant: Tenant[Self]) -> object:
        return self.image_factory, self.tenants.get(tenant.name)

    def environment(self) -> dict[str, str | SecretRef | None]:
        return {}

    def trusted_ca(self) -> Path | None:
        return None

    def quota_for(self, tenant: str) -> Quota:
        return Quota()

    def has_grant_for(self, tenant: str) -> bool:
        return tenant in self.tenants

    def tenants_named(self) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in self.tenants)

    def own_objections(self, fleet: FleetFile) -> Iterator[Objection]:
        yield from ()

    def objections(self, tenant: Tenant[Self]) -> Iterator[Objection]:
        if (own := self.tenants.get(tenant.name)) is None:
            yield (
                ("site",),
                f"it has no machines there; the operator gives them under the site's `tenants.{tenant.name}`",
            )
            return
        first, last = own.machines
        for name, pool in tenant.pools.items():
            if pool.addresses is None:
                yield (
                    location_of(name),
                    f"site {tenant.spec.site} makes no VMs; list its machines as `addresses`",
                )
            for index, address in enumerate(pool.addresses or ()):
                if not first <= address <= last:
                    yield (
                        (*location_of(name), "addresses", index),
                        f"this tenant's machines are in {first}-{last}",
                    )
        settings = tenant.settings
        if settings.load_balancer and not own.load_balancers:
            yield ("loadBalancer",), "needs addresses; the operator gives them as `loadBalancers`"
        if tenant.spec.firewall.says_anything:
            yield ("firewall",), "a static site has no firewall; remove this"
        for field, inner in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
            if inner.overlaps(own.subnet):
                yield (field,), f"{inner} overlaps the nodes' network {own.subnet}; set another range"

    def claims(self, tenant: Tenant[Self]) -> Iterator[Claim]:
        own = self.tenants.get(tenant.name)
        for first, last in own.spans.values() if own else ():
            yield Claim(
                ADDRESSES,
                f"addresses {first}-{last}",
                ("site",),
                int(first),
                int(last),
                "change one in fleet.yaml",
            )

    def plan(self, tenant: Tenant[Self], snapshot: Any, earlier: PlanContext) -> SitePlan:
        own = self.tenants[tenant.name]
        cluster = ClusterPlan(
            tenant=tenant,
            vip=own.vip,
            subnet=own.subnet,
            machines=tuple(static_machines(tenant, Link(own.link))),
            image_factory=self.image_factory,
            site_address="static",
            contract=TALOS_CONTRACT,
            recorded_ca=None,
            load_balancers=own.load_balancers or (),
            never_bootstrapped=False,
            power={},
        )
        return SitePlan(cluster, warnings=(), is_new=False, new_hosts={}, host_use=())

    def drift(self, tenant: Tenant[Self], inventory: Any) -> list[str]:
        return []

    def workloads(self, tenant: Tenant[Self]) -> list[Workload]:
        return []

    def read_log(self, tenant: Tenant[Self], controller: Workload, lines: Sequence[str]) -> Finding:
        return unverified("not-checked", f"{controller}, which is not this site's")

    def prerequisites(self, tenant: Tenant[Self]) -> list[Prerequisite]:
        own = self.tenants[tenant.name]
        addresses = ", ".join(str(each.address) for each in static_machines(tenant))
        return [
            Prerequisite(
                "Machines",
                f"{addresses}, in Talos maintenance mode. Each keeps its address, and loses /dev/sda.",
            ),
            Prerequisite(
                "Network",
                f"one layer-2 segment for {own.subnet}, on {own.link} of each control-plane machine. "
                f"Nothing else may use {own.vip}.",
            ),
            *outside_services(tenant, "the name servers that DHCP gives them"),
            Prerequisite(
                "Route from the runner",
                f"to the machines and {own.vip}, on TCP ports {TALOS_PORT} and {API_PORT}.",
            ),
        ]

    def setup_script(self) -> str:
        return "# A static site needs no setup. `tenantry site-setup TENANT` lists what each tenant needs.\n"


SITE = StaticSite
