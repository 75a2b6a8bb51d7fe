"""A static tenant has no resource on its site. Its machines only need the factory to know their image."""

import pulumi

from tenantry.clients.talos.image_factory import register_empty
from tenantry.components.checks import checked, progress_of
from tenantry.components.site import SiteComponents, SiteComponentsArgs
from tenantry.fleet.plan.cluster import ClusterPlan


class StaticComponents(SiteComponents):
    def __init__(self, plan: ClusterPlan, args: SiteComponentsArgs) -> None:
        guards = [each for each in args.guards if isinstance(each, pulumi.CustomResource)]
        super().__init__(checked(guards, register_empty, plan.image_factory, progress_of(args.parent)))
