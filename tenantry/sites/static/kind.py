"""Static machines behind the site interface. They wait in Talos maintenance mode, and no API makes them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tenantry.fleet.findings import Finding, Location, invalid_field, warning
from tenantry.fleet.plan.cluster import (
    API_PORT,
    TALOS_CONTRACT,
    TALOS_PORT,
    ClusterPlan,
    Link,
    static_machines,
)
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.fleet.schema.tenant_file import location_of
from tenantry.fleet.tenant import Tenant
from tenantry.sites.interface import SiteKind
from tenantry.sites.plans import ADDRESSES, Claim, PlanContext, SitePlan
from tenantry.sites.reports import Audit, SiteReport
from tenantry.sites.static.settings import StaticSettings

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs

StaticTenant = Tenant[StaticSettings]


class StaticKind(SiteKind[StaticSettings, None, SitePlan]):
    settings_model = StaticSettings

    def inputs(self, tenant: StaticTenant) -> object:
        return tenant.site.image_factory, tenant.site.tenants.get(tenant.name)

    def tenants_named(self, site: StaticSettings) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in site.tenants)

    def check_tenant(self, tenant: StaticTenant) -> Iterator[Finding]:
        if (own := tenant.site.tenants.get(tenant.name)) is None:
            yield invalid_field(
                ("site",),
                f"it has no machines there; the operator gives them under the site's `tenants.{tenant.name}`",
            )
            return
        first, last = own.machines
        for name, pool in tenant.pools.items():
            if pool.addresses is None:
                yield invalid_field(
                    location_of(name),
                    f"site {tenant.spec.site} makes no VMs; list its machines as `addresses`",
                )
            for index, address in enumerate(pool.addresses or ()):
                if not first <= address <= last:
                    yield invalid_field(
                        (*location_of(name), "addresses", index),
                        f"this tenant's machines are in {first}-{last}",
                    )
        settings = tenant.settings
        if settings.load_balancer and not own.load_balancers:
            yield invalid_field(
                ("loadBalancer",), "needs addresses; the operator gives them as `loadBalancers`"
            )
        if tenant.spec.firewall.has_rules:
            yield invalid_field(("firewall",), "a static site has no firewall; remove this")
        for field, inner in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
            if inner.overlaps(own.subnet):
                yield invalid_field(
                    (field,), f"{inner} overlaps the nodes' network {own.subnet}; set another range"
                )

    def claims(self, tenant: StaticTenant) -> Iterator[Claim]:
        own = tenant.site.tenants.get(tenant.name)
        for first, last in own.spans.values() if own else ():
            yield Claim(
                ADDRESSES,
                f"addresses {first}-{last}",
                ("site",),
                int(first),
                int(last),
                "change one in fleet.yaml",
            )

    def observe(self, tenant: StaticTenant, *, to_write: bool) -> None:
        return None

    def plan(self, tenant: StaticTenant, snapshot: None, context: PlanContext) -> SitePlan:
        own = tenant.site.tenants[tenant.name]
        cluster = ClusterPlan(
            tenant=tenant,
            vip=own.vip,
            subnet=own.subnet,
            machines=tuple(static_machines(tenant, Link(own.link))),
            image_factory=tenant.site.image_factory,
            site_address="static",
            contract=TALOS_CONTRACT,
            recorded_ca=None,
            load_balancers=own.load_balancers or (),
            never_bootstrapped=False,
            connection={},
        )
        return SitePlan(cluster=cluster)

    def declare(self, plan: SitePlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.components.site import SiteComponents

        return SiteComponents(machines=args.guards)

    def audit(self, site: StaticSettings, tenants: Sequence[StaticTenant]) -> SiteReport[Audit]:
        unconfined = warning(
            "not-isolated", "a static site has no firewall of Tenantry's; its network must keep tenants apart"
        )
        return SiteReport([], {each.name: Audit([unconfined], is_live=True) for each in tenants})

    def prerequisites(self, tenant: StaticTenant) -> list[Prerequisite]:
        own = tenant.site.tenants[tenant.name]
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

    def setup_script(self, site: StaticSettings) -> str:
        return "# A static site needs no setup. `tenantry site-setup TENANT` lists what each tenant needs.\n"


KIND = StaticKind()
