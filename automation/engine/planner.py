"""Plans the tenants of one run against each other.

Each runs in a Pulumi process of its own, and learns of the others from the site's records of them. But a
record is written seconds after the plan, and never by a preview.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tenantry.clients.hosted.endpoint import with_hosted_address
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext, SitePlan

# No snapshot of a site takes this long.
_KEPT_SECONDS = 600


@dataclass
class _Reservation:
    plan: SitePlan
    # A snapshot that was begun after this shows all that there is of the plan.
    until: float = math.inf


class Planner:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reservations: dict[str, _Reservation] = {}

    @contextmanager
    def reserving_capacity_for(
        self, tenant: Tenant[SiteSettings], context: PlanContext, *, to_write: bool
    ) -> Iterator[SitePlan]:
        """Plans the tenant, and counts that plan in other tenants' until the site shows all of it.

        A preview's plan counts for as long as this planner lasts, unless the preview fails.
        """
        looked = time.monotonic()
        snapshot = kind_of(tenant.site).observe(tenant, to_write=to_write)
        with self._lock:
            self._reservations = {
                name: each for name, each in self._reservations.items() if each.until > looked - _KEPT_SECONDS
            }
            others = [
                each.plan
                for each in self._reservations.values()
                if each.until > looked and each.plan.cluster.tenant.spec.site == tenant.spec.site
            ]
            reservation = self._reservations[tenant.name] = _Reservation(
                kind_of(tenant.site).plan(tenant, snapshot, replace(context, plans=others))
            )
        is_kept = False
        try:
            yield with_hosted_address(reservation.plan)
            is_kept = not to_write
        finally:
            reservation.until = math.inf if is_kept else time.monotonic()
