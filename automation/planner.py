"""Plans the tenants of one run against each other.

Each runs in a Pulumi process of its own, and learns of the others from their ledgers. But a ledger is
written seconds after the plan, and never by a preview.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from clients.sites import client_for
from fleet.sites import Earlier, Site, SitePlan
from fleet.tenant import Tenant


class Planner:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._plans: dict[str, SitePlan] = {}

    @contextmanager
    def holding_room_for(self, tenant: Tenant[Site], *, to_write: bool) -> Iterator[SitePlan]:
        """A tenant that fails gives it back. What it got as far as recording counts anyway."""
        snapshot = client_for(tenant.site).observe(tenant, to_write=to_write)
        with self._lock:
            others = [
                each for each in self._plans.values() if each.cluster.tenant.spec.site == tenant.spec.site
            ]
            plan = self._plans[tenant.name] = tenant.site.plan(tenant, snapshot, Earlier(others))
        try:
            yield plan
        except BaseException:
            with self._lock:
                del self._plans[tenant.name]
            raise
