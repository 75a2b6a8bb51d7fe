"""Static machines behind the site interface. They wait in Talos maintenance mode, and no API makes them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tenantry.fleet.findings import Finding, Location, warning
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.sites.interface import SiteKind
from tenantry.sites.plans import Claim, PlanContext, SitePlan
from tenantry.sites.reports import Audit, SiteReport
from tenantry.sites.static import plan
from tenantry.sites.static.plan import StaticTenant
from tenantry.sites.static.settings import StaticSettings

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs


class StaticKind(SiteKind[StaticSettings, None, SitePlan]):
    settings_model = StaticSettings

    def inputs(self, tenant: StaticTenant) -> object:
        return tenant.site.image_factory, tenant.site.tenants.get(tenant.name)

    def tenants_named(self, site: StaticSettings) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in site.tenants)

    def check_tenant(self, tenant: StaticTenant) -> Iterator[Finding]:
        return plan.check_tenant(tenant)

    def claims(self, tenant: StaticTenant) -> Iterator[Claim]:
        return plan.claims(tenant)

    def observe(self, tenant: StaticTenant, *, to_write: bool) -> None:
        return None

    def plan(self, tenant: StaticTenant, snapshot: None, context: PlanContext) -> SitePlan:
        return plan.plan_cluster(tenant)

    def declare(self, plan: SitePlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.sites.static.components import StaticComponents

        return StaticComponents(plan.cluster, args)

    def audit(self, site: StaticSettings, tenants: Sequence[StaticTenant]) -> SiteReport[Audit]:
        unconfined = warning(
            "not-isolated", "a static site has no firewall of Tenantry's; its network must keep tenants apart"
        )
        return SiteReport([], {each.name: Audit([unconfined], is_live=True) for each in tenants})

    def prerequisites(self, tenant: StaticTenant) -> list[Prerequisite]:
        return plan.prerequisites(tenant)

    def setup_script(self, site: StaticSettings) -> str:
        return "# A static site needs no setup. `tenantry site-setup TENANT` lists what each tenant needs.\n"


KIND = StaticKind()
