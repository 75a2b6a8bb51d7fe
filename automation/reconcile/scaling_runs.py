"""Has a run carry out the node record as far as the site has room, and writes back what it left."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.reconcile import scaling_rules
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.automation.reconcile.record import AppliedPool, Refused, TenantRecord
from tenantry.automation.reconcile.scaling_rules import Given
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import SitePlan


@dataclass(frozen=True)
class ScalingRun:
    """Nothing is written until the run has succeeded, so one that fails anyway gives up no order."""

    assessor: Assessor
    tenant: Tenant[SiteSettings]
    record: TenantRecord

    def carry_out(
        self, up: Callable[[NodeRecord], StoredStack], without_a_record: NodeRecord
    ) -> tuple[StoredStack, Given]:
        """Runs `up`, and again with fewer new nodes for as long as the site has no room for them."""
        nodes = without_a_record
        if self._has_record:
            nodes = self.assessor.stores.node_records.get(self.assessor.desired.fleet, self.tenant.name)
        given = Given.of(nodes, self._applied, self._machines)
        while True:
            try:
                return up(given.nodes), given
            except TenantryError as error:
                shortage = scaling_rules.shortage_in(error, self.tenant.site)
                fewer = given.new and shortage and given.fewer(error, shortage, self._machines())
                if not fewer:
                    raise
                given = fewer

    def settle(self, given: Given, plan: SitePlan | None) -> dict[str, AppliedPool]:
        """Writes down what the run has left, and returns the same for the runner's record."""
        pools = scaling_rules.applied_pools(plan, given.nodes) if plan else {}
        if self._has_record:
            self.assessor.stores.node_records.update(
                self.assessor.desired.fleet, self.tenant.name, lambda nodes: given.settled(nodes, pools)
            )
        return pools

    def last_refusal(self, given: Given) -> Refused | None:
        """Returns this run's refusal, or else the one before it, unless new nodes have found room since."""
        if given.refused:
            return Refused(at=self.assessor.clock.now(), message=self.assessor.sanitize(given.refusal))
        return None if given.new else self.record.refused

    @property
    def _applied(self) -> Mapping[str, AppliedPool]:
        return self.record.applied.pools if self.record.applied else {}

    @property
    def _has_record(self) -> bool:
        return self.tenant.has_ccm and bool(self.tenant.scaled_pools or self._applied)

    def _machines(self) -> dict[str, str]:
        """Reads the status of each of the tenant's machines."""
        assessor, name = self.assessor, self.tenant.name
        inventory = assessor.stores.observations.inventory_of(
            assessor.desired.fleet, self.tenant.spec.site, self.record, assessor.clock.time()
        )
        if inventory is None:
            raise TenantryError(assessor.last_read_of(self.record).error)
        machines = inventory.tenants[name].machines if name in inventory.tenants else {}
        return {node: each.status for node, each in machines.items()}
