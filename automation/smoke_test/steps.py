"""Does the smoke test's steps on a site. After each change, it asks the cluster whether that took effect."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from uuid import uuid4

from tenantry.automation import batch, terminal
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.redaction import Redactor
from tenantry.automation.smoke_test import evidence, ownership, workload
from tenantry.automation.smoke_test.cluster import ThrowawayCluster
from tenantry.automation.smoke_test.execution import Work, execute
from tenantry.automation.smoke_test.notes import NoteFilter
from tenantry.automation.smoke_test.procedure import Step
from tenantry.automation.smoke_test.report import readable
from tenantry.automation.smoke_test.scratch_fleet import ScratchFleet
from tenantry.automation.smoke_test.throwaway import Throwaway
from tenantry.automation.smoke_test.verification import resize_problems, version_problems
from tenantry.clients.waiting import wait_until
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.findings import Finding, Severity, failures
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan import prerequisites
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.fleet_file import TIMEOUT_VARIABLE
from tenantry.fleet.schema.values import format_gibibytes
from tenantry.fleet.secret_scanning import redact_secrets

# Returns `doctor`'s findings about one tenant of a fleet, and about its site.
Doctor = Callable[[Fleet, str], list[Finding]]


class Steps:
    """Implements the procedure's `Subject`, and keeps the findings and logs for the report."""

    def __init__(
        self,
        fleet: Fleet,
        throwaway: Throwaway,
        scratch: ScratchFleet,
        doctor: Doctor,
        image: str,
        timeout: int,
    ) -> None:
        scratch.create(fleet, throwaway.file_for(Step.CHECK))
        self.findings: list[Finding] = []
        self.logs: Mapping[str, str] = {}
        self._fleet, self._throwaway, self._scratch = fleet, throwaway, scratch
        self._doctor, self._image, self._timeout = doctor, image, timeout
        self._tenant = scratch.load().tenant(throwaway.name)
        self._redactors = Redactor(fleet), Redactor(scratch.load())
        self._plan: ClusterPlan | None = None
        self._stored = StoredStack()
        self._has_volume = False
        self._shows = NoteFilter(lambda: scratch.claim)

    @property
    def has_begun(self) -> bool:
        return self._scratch.has_state

    def redact(self, text: str) -> str:
        for redactor in self._redactors:
            text = redactor(text)
        return redact_secrets(text, self._stored.on_site.tokens.values())

    def perform(self, step: Step, log: Callable[[str], None]) -> str:
        work: dict[Step, Work] = {
            Step.CHECK: self._check,
            Step.CREATE: self._create,
            Step.VOLUME: self._attach_volume,
            Step.RESIZE: self._resize,
            Step.DOCTOR: self._require_health,
            Step.UPGRADE_TALOS: partial(self._apply, step),
            Step.UPGRADE_KUBERNETES: partial(self._apply, step),
            Step.DESTROY: partial(ownership.destroy, self._scratch),
            Step.LEFTOVERS: partial(ownership.confirm_gone, self._scratch),
        }
        return execute(step, work[step], self.redact, self._shows, log)

    def gather_evidence(self) -> None:
        def gather(recorder: Recorder) -> str:
            if self._plan and self.has_begun:
                recorder.note("reading the logs, and asking doctor")
                self._read_state()
                self.logs = evidence.logs_of(self._plan, self._stored, self.redact)
            self._ask_doctor(recorder)
            return f"kept {terminal.counted(len(readable(self.logs)), 'log')} and doctor's findings"

        if self.has_begun or not self.findings:
            execute("evidence", gather, self.redact, self._shows)

    def _check(self, recorder: Recorder) -> str:
        ownership.refuse_if_taken(self._fleet, self._tenant)
        needed = prerequisites_of(self._tenant)
        terminal.say(f"{prerequisites.as_script(self._tenant.name, needed)}\n")
        self._require_health(recorder)
        return "the name and the id are free, and doctor finds no failure"

    def _create(self, recorder: Recorder) -> str:
        # The question may have waited a long time for its answer.
        ownership.refuse_if_taken(self._fleet, self._tenant)
        ownership.refuse_if_volumes_were_kept(self._tenant)
        return self._apply(Step.CREATE, recorder)

    def _attach_volume(self, recorder: Recorder) -> str:
        mark = uuid4().hex
        with self._cluster() as cluster:
            cluster.apply(workload.namespace())
            self._scratch.note_claim(cluster.apply(workload.claim()))
            for writes in (True, False):
                recorder.note(f"starting a pod that {'writes to' if writes else 'reads from'} the volume")
                cluster.apply(workload.deployment(self._image, mark, writes=writes))
                self._wait(partial(cluster.volume_problems, self._throwaway.worker), recorder)
        self._has_volume = True
        return "the volume is attached, and a second pod is Ready with it"

    def _resize(self, recorder: Recorder) -> str:
        worker, wanted = self._throwaway.worker, self._throwaway.resized_worker
        is_rounded_up = self._throwaway.has_server_types
        with self._cluster() as cluster:
            before = cluster.size_of(worker)
            self._apply(Step.RESIZE, recorder)
            self._wait(
                lambda: resize_problems(before, cluster.size_of(worker), wanted, at_least=is_rounded_up),
                recorder,
            )
            after = cluster.size_of(worker)
        disk = f"and {format_gibibytes(after.disk)} of disk" if after.disk else "but not its disk's size"
        size = f"{after.cpu} CPUs, {format_gibibytes(after.memory)} of memory, {disk}"
        return f"the worker reports {size}{self._volume_note}"

    def _apply(self, step: Step, recorder: Recorder) -> str:
        """Applies the step's file, and waits for the Nodes to report its versions, and for the pod."""
        self._scratch.write_tenant(self._throwaway.file_for(step))
        runner = batch.runner_for(self._scratch.load(), {TIMEOUT_VARIABLE: f"{self._timeout}s"})
        try:
            runner.up(runner.fleet.tenant(self._tenant.name), recorder, refresh=False)
        finally:
            self._plan = recorder.plan.cluster if recorder.plan else self._plan
        self._read_state()
        wanted, names = self._throwaway.versions_after(step), self._tenant.virtual_nodes

        def problems() -> Iterator[str]:
            yield from version_problems(names, cluster.nodes(), wanted)
            yield from cluster.volume_problems(self._throwaway.worker) if self._has_volume else ()

        with self._cluster() as cluster:
            self._wait(lambda: list(problems()), recorder)
        versions = f"Talos {wanted.talos} and Kubernetes {wanted.kubernetes}"
        nodes = "the Node is" if self._throwaway.is_hosted else "both Nodes are"
        return f"{nodes} Ready with {versions}{self._volume_note}"

    def _require_health(self, recorder: Recorder) -> str:
        self._ask_doctor(recorder)
        if found := failures(self.findings):
            raise TenantryError(bullet_list("Doctor found these failures:", map(str, found)))
        return "doctor finds no failure"

    def _ask_doctor(self, recorder: Recorder) -> None:
        # A tenant's findings repeat its site's failures.
        self.findings = list(dict.fromkeys(self._doctor(self._scratch.load(), self._tenant.name)))
        for each in self.findings:
            if each.severity is Severity.WARNING:
                recorder.warn(str(each))

    @property
    def _volume_note(self) -> str:
        return "; the pod is Ready with its volume" if self._has_volume else ""

    def _read_state(self) -> None:
        self._stored = batch.runner_for(self._scratch.load()).stored(self._tenant)

    def _cluster(self) -> ThrowawayCluster:
        return ThrowawayCluster(self._stored.admin_credential("Kubeconfig") or "")

    def _wait(self, problems: Callable[[], Sequence[str]], recorder: Recorder) -> None:
        heading = f"This was still wrong after {self._timeout} s:"
        wait_until(problems, time.time() + self._timeout, heading, recorder.note)
