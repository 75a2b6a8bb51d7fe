"""What the runner remembers of a tenant. It is stored, so a field may be added but never changed."""

from datetime import datetime
from typing import Literal, Self

from pydantic import ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from tenantry.fleet import stored_formats
from tenantry.fleet.compact_model import CompactModel
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import ExpectedNode, Workload
from tenantry.fleet.scaling.record import PoolNodes

FORMAT = 1
RUNS_KEPT = 20

ConditionType = Literal["Ready", "Synced", "Drifted", "Healing", "Scaled"]
Status = Literal["True", "False", "Unknown"]


class _Stored(CompactModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)

    def with_fields(self, **fields: object) -> Self:
        # A sweep sets the same values again for each tenant, and mostly finds nothing changed.
        if fields.items() <= vars(self).items():
            return self
        return self.model_copy(update=fields)


class Condition(_Stored):
    status: Status
    reason: str
    message: str = ""
    # When the status last changed.
    since: datetime


class Inputs(_Stored):
    """Digests of what a run is given."""

    # The tenant's own file.
    own: str
    # That, what fleet.yaml says of it, the credentials that go into its state, and the program.
    whole: str
    # The management kubeconfig and the site's address. A refresh uses the state's,
    # so new ones are stored first.
    access: str


class AppliedPool(_Stored):
    """A pool with `min` and `max`."""

    min: int
    max: int
    # What a new node has. Each taint has a key, a value and an effect.
    cpu: int
    memory: int
    disk: int
    labels: dict[str, str] = {}
    taints: list[dict[str, str]] = []
    # As the run left them in the node record.
    nodes: tuple[str, ...] = ()
    leaving: tuple[str, ...] = ()
    # The names that no node gets again, by the file's word or the site's.
    retired: tuple[str, ...] = ()

    @property
    def entry(self) -> PoolNodes:
        """Its entry in the node record, had nothing been asked for since."""
        return PoolNodes(nodes=self.nodes, leaving=self.leaving)


class Applied(_Stored):
    """The last run that succeeded."""

    commit: str
    at: datetime
    inputs: Inputs
    surroundings: str
    site_record: str
    stamp: str
    endpoint: str
    nodes: list[ExpectedNode]
    controllers: list[Workload]
    # Encrypted with the state's passphrase, so that a health check needs no Pulumi process.
    kubeconfig: str
    expires: datetime | None
    # Of what the state said of the nodes. Unlike the stamp, it is known on every backend.
    nodes_digest: str = ""
    # What the site showed as due when the run began.
    due_work: str = ""
    # Whether the tenant had windows, so that the state has the settings in force.
    had_windows: bool = False
    pools: dict[str, AppliedPool] = {}
    # Only with such pools: the files of `inputs`, as `applied_files` packs them.
    files: str = ""

    @property
    def has_node_record(self) -> bool:
        """Whether it has scaled pools, and the namespace in which their nodes are recorded."""
        has_ccm = any(each.cluster == "management" and not each.is_hosted for each in self.controllers)
        return bool(self.pools) and has_ccm

    @property
    def is_hosted(self) -> bool:
        return any(each.is_hosted for each in self.controllers)


class Deferred(_Stored):
    """What the last run left for the tenant's next window. Any run works it out again from the state."""

    changes: list[str]
    # When that window opens. None while it is open.
    until: datetime | None = None
    # Whether it is part of a fleet-wide change, and so goes in waves once the window opens.
    in_waves: bool = False
    # If nothing at all could be applied: `Inputs.whole`, and a digest of the state's stamp and the site's
    # record. Until one of them changes, another run would find the same.
    blocked_goal: str = ""
    blocked_at: str = ""


class Attempt(_Stored):
    """The last run that began."""

    # `Inputs.whole`, or `destroy`.
    goal: str
    # None while it runs, and if it was stopped or killed.
    ok: bool | None = None
    # The fleet-wide change that it was part of, and whether the next wave waits for it.
    fleet_digest: str = Field(default="", alias="edition")
    gates: bool = False
    failures: int = 0
    retry_at: datetime | None = None


class ScalingAttempt(_Stored):
    """A run that only scales, from when it begins until any run succeeds."""

    # What was asked for. Anything else is tried at once.
    goal: str
    failures: int = 0
    error: str = ""
    retry_at: datetime | None = None
    # As `Deferred.blocked_at`, when the run began and then when it ended. If that changes, or the run was
    # killed after a write, someone else may have written.
    last_write: str = ""


class Refused(_Stored):
    """The last time that the site had no room for a new node."""

    at: datetime
    message: str


class Run(_Stored):
    action: str
    cause: str
    commit: str
    started: datetime
    seconds: float = 0
    outcome: Literal["running", "succeeded", "failed", "stopped", "killed"] = "running"
    changes: str = ""
    error: str = ""
    # Where it saved what was known of the node that it replaced.
    post_mortem: str = ""


class Removing(_Stored):
    """A machine that healing has begun to remove. It may be off, and no longer a member of etcd."""

    node: str
    identity: str


class TenantRecord(_Stored):
    format: Literal[1]
    tenant: str
    site: str = ""
    id: int = 0
    # As its file last had them, so that they outlast a file that is broken or gone.
    tags: dict[str, str] = {}
    conditions: dict[ConditionType, Condition] = {}
    applied: Applied | None = None
    attempt: Attempt | None = None
    deferred: Deferred | None = None
    scaling: ScalingAttempt | None = None
    refused: Refused | None = None
    runs: list[Run] = []
    refreshed: datetime | None = None
    # What only a full refresh showed.
    hidden_drift: list[str] = []
    # Drift that a run has been started for, so that what it cannot mend starts no second one.
    corrected: list[str] = []
    # Since when each Node has been seen not Ready.
    unready: dict[str, datetime] = {}
    # Those of them whose failure had a cause outside them, such as a host that was down.
    externally_failed: list[str] = Field(default=[], alias="excused")
    # When each of "start NODE", "replace NODE" and "backup" was last tried.
    last_tried: dict[str, datetime] = Field(default={}, alias="treated")
    removing: Removing | None = None
    backed_up: datetime | None = None
    # The machines whose controller has run it since its last success, and so may have left a lock.
    writers: list[str] = []

    @classmethod
    def blank(cls, tenant: str) -> Self:
        return cls(format=FORMAT, tenant=tenant)

    @classmethod
    def decode(cls, tenant: str, text: str | None) -> Self:
        """Parses a record. A damaged one counts as blank, since a run rebuilds it from the state."""
        try:
            return cls.model_validate_json(text or "")
        except ValidationError:
            if stored_formats.is_newer(text, FORMAT):
                raise TenantryError(
                    f"The record of {tenant} was written by a newer Tenantry. Upgrade this one."
                ) from None
        return cls.blank(tenant)

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)

    @property
    def is_scaling(self) -> bool:
        """Whether a run that only scales is under way, or was killed."""
        return self.scaling is not None and any(run.outcome == "running" for run in self.runs[:1])

    @property
    def is_ready(self) -> bool:
        return self.status_of("Ready") == "True"

    @property
    def state(self) -> str:
        """Sums up the conditions in one word, such as Ready, Drifted or Failed."""
        synced = self.conditions.get("Synced")
        if synced is None or synced.status != "True":
            return synced.reason if synced else "Pending"
        if not self.is_ready:
            return "NotReady" if self.status_of("Ready") == "False" else "Unknown"
        return "Drifted" if self.status_of("Drifted") == "True" else "Ready"

    def status_of(self, kind: ConditionType) -> Status:
        return self.conditions[kind].status if kind in self.conditions else "Unknown"

    def with_condition(
        self, kind: ConditionType, holds: bool | None, reason: str, message: str = "", *, now: datetime
    ) -> Self:
        """Sets a condition. Its `since` becomes `now` only if its status changes."""
        status: Status = "Unknown" if holds is None else "True" if holds else "False"
        before = self.conditions.get(kind)
        if before and (before.status, before.reason, before.message) == (status, reason, message):
            return self
        since = before.since if before and before.status == status else now
        condition = Condition(status=status, reason=reason, message=message, since=since)
        return self.with_fields(conditions={**self.conditions, kind: condition})

    def without_condition(self, kind: ConditionType) -> Self:
        if kind not in self.conditions:
            return self
        return self.with_fields(
            conditions={key: each for key, each in self.conditions.items() if key != kind}
        )

    def with_run(self, run: Run) -> Self:
        """Puts a run first in the history. An earlier run that never ended is marked as killed."""
        earlier = (
            each.with_fields(outcome="killed") if each.outcome == "running" else each
            for each in self.runs
            if each.started != run.started
        )
        return self.with_fields(runs=[run, *earlier][:RUNS_KEPT])
