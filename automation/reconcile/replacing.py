"""Links the removal of a node's machine to the decision that led to it, and to the tenant's record."""

from collections.abc import Callable
from dataclasses import dataclass

from tenantry.automation.engine.removal import CalledOffError
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.record import Removing, TenantRecord


@dataclass
class RemovalOrder:
    """Implements `removal.Order`. `record` is the tenant's, with all that has been stored meanwhile."""

    node: str
    record: TenantRecord
    assessor: Assessor
    store: Callable[[TenantRecord], None]

    @property
    def nodes_digest(self) -> str:
        return self.record.applied.nodes_digest if self.record.applied else ""

    @property
    def begun_on(self) -> str:
        removing = self.record.removing
        return removing.identity if removing and removing.node == self.node else ""

    def confirm(self) -> None:
        observed = self.assessor.observe(self.record, Freshness(self.assessor.clock.time(), thorough=True))
        site, healing = observed.site, observed.healing
        if healing.replace != self.node or not site or site.machines.get(self.node) != "running":
            reason = healing.held_back or f"{self.node} is not replaced: the reason for that has passed."
            raise CalledOffError(reason)

    def begin(self, identity: str, post_mortem: str) -> None:
        record = self.record
        self._keep(
            record.with_fields(
                removing=Removing(node=self.node, identity=identity),
                last_tried=record.last_tried | {f"replace {self.node}": self.assessor.clock.now()},
            ).with_run(record.runs[0].with_fields(post_mortem=post_mortem))
        )

    def end(self) -> None:
        if self.record.removing:
            self._keep(self.record.with_fields(removing=None))

    def _keep(self, record: TenantRecord) -> None:
        self.store(record)
        self.record = record
