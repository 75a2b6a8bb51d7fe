"""Runs the Pulumi program for the tenants of one fleet."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pulumi import automation

from tenantry.automation import terminal
from tenantry.automation.engine import leftovers, retries, run_folders, variables, windows
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.explanations import explaining
from tenantry.automation.engine.ownership import require_current_state, require_only_own_resources
from tenantry.automation.engine.planner import Planner
from tenantry.automation.engine.resumption import Resumption, forget_releases_without_workloads
from tenantry.automation.engine.state import locks, passphrases, secrets_providers, torn_writes
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.files import read_stack
from tenantry.automation.engine.state.locks import StaleLockBreaker
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.engine.unfinished_rotation import has_former_login
from tenantry.automation.engine.warm.process import WARM_PROCESS
from tenantry.automation.engine.windows import RunningCluster
from tenantry.automation.engine.workspace import export, stack_in, workspace
from tenantry.clients import secrets, tenant_secrets
from tenantry.clients.clock import SYSTEM_CLOCK
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.clients.scaling.current import refuse_unseen_nodes, with_current_nodes
from tenantry.clients.site_records import refuse_new_tenant_with_clashes
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.loading.digests import files_digest
from tenantry.fleet.loading.fleet import VALIDATED_DIGEST_VARIABLE, Fleet
from tenantry.fleet.plan.hosted import refusals
from tenantry.fleet.run_variables import (
    EXCUSED_VARIABLE,
    IN_FORCE_VARIABLE,
    NODES_VARIABLE,
    PLACEMENT_VARIABLE,
    ROTATE_CA_VARIABLE,
    ROTATE_VARIABLE,
)
from tenantry.fleet.scaling import current
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.backups import RESTORE_VARIABLE
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.windows import may_disrupt
from tenantry.fleet.tenant import Tenant
from tenantry.fleet.windows.holding import Held
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext
from tenantry.sites.reports import SiteRecord
from tenantry.toolchain.tools import Tools


@dataclass(frozen=True)
class Runner:
    """Applies and previews a fleet's tenants, one Pulumi process at a time for each."""

    fleet: Fleet
    backend: Backend
    tools: Tools
    # Settings of this one run, which the program reads from its environment.
    settings: Mapping[str, str]
    planner: Planner = field(default_factory=Planner)
    cancellation: Cancellation = field(default_factory=Cancellation)
    lock_breaker: Callable[[Progress], StaleLockBreaker] = StaleLockBreaker
    # Whether its runs may reboot and replace nodes. None leaves that to the tenant's windows and the time.
    may_disrupt: bool | None = None
    # Set by `planned` for a run outside the tenant's windows.
    held: Held | None = None
    # The one that its runs keep to. With None, each run reads the tenant's.
    node_record: NodeRecord | None = None
    # Hears how the install of an optional plugin is going.
    report_install: Progress = terminal.say

    def up(
        self,
        tenant: Tenant[SiteSettings],
        recorder: Recorder,
        *,
        refresh: bool,
        remake_lost: bool = False,
        clean_stamp: str = "",
    ) -> StoredStack:
        """Applies the tenant's files, and returns the stack's state without its secrets.

        `remake_lost` makes the machines that are gone again, without a full refresh. `clean_stamp` comes
        from an earlier result: while the state still has it, nobody has written since, so it needs no check.
        """
        attempt = partial(self._up, tenant, recorder, refresh, remake_lost, clean_stamp)
        return retries.retrying(tenant, recorder, attempt)

    def _up(
        self,
        tenant: Tenant[SiteSettings],
        recorder: Recorder,
        refresh: bool,
        remake_lost: bool,
        clean_stamp: str,
    ) -> StoredStack:
        lock_breaker = self.lock_breaker(recorder.note)
        with (
            self.sole_writer(tenant, recorder),
            self.planned(tenant, recorder, refresh=refresh, to_write=True) as run,
        ):
            run.backend.prepare()
            plan, named = recorder.plan, leftovers.named_for(recorder)
            if plan and plan.may_need_repairs:
                clean_stamp = ""
            with run.workspace_for(tenant) as project, explaining(recorder):
                stack = stack_in(project, tenant.name)
                resumption = Resumption(tenant, stack, lock_breaker)
                try:
                    if not (clean_stamp and clean_stamp == self.backend.stamp_of(tenant.name)):
                        found = self._checked_state(tenant, project, stack, recorder)
                        resumption.before_up(found, plan, reach_tenant=RESTORE_VARIABLE not in self.settings)
                except automation.StackNotFoundError:
                    passphrases.require_shared(self.backend, project, self.fleet.tenants)
                    project.create_stack(tenant.name)
                is_restoring = RESTORE_VARIABLE in self.settings
                if (refresh or is_restoring) and resumption.forget_lost_hosted_parts(
                    is_restoring=is_restoring
                ):
                    recorder.note("making the hosted control plane's lost parts again, in place of a refresh")
                    refresh = False
                refresh = refresh and _prepare_refresh(tenant, export(stack, secrets=True), recorder)
                if remake_lost:
                    resumption.forget_lost_machines()
                apply = partial(stack.up, on_event=recorder, refresh=refresh, show_secrets=False)
                lock_breaker.retry_after_stale_lock(stack, apply)
                stamp, stored = self.backend.stamp_of(tenant.name), self._state_of(tenant, stack)
            self.cancellation.check()
            recorder.deferred += RunningCluster(stored.resources).deferred_reboots
            leftovers.delete_after_up(named, recorder, partial(self.stored, tenant))
        return replace(stored, clean_stamp="" if stored.pending else stamp)

    def preview(self, tenant: Tenant[SiteSettings], recorder: Recorder, *, refresh: bool) -> None:
        """Tells the recorder what `up` would change. It writes nothing, to the site or the state.

        That includes what waits for a window, which the recorder's forecast names.
        """
        found = replace(self, may_disrupt=True)._preview(tenant, recorder, refresh=refresh)
        if plan := recorder.plan:
            cluster = RunningCluster(found.resources)
            recorder.forecast = windows.forecast(tenant, cluster, plan, recorder.effects, SYSTEM_CLOCK.now())

    def find_drift(self, tenant: Tenant[SiteSettings], recorder: Recorder) -> None:
        """Tells the recorder what a full refresh would change. What waits for a window is no drift."""
        has_windows = bool(windows.windows_of(tenant))
        found = replace(self, may_disrupt=not has_windows)._preview(tenant, recorder, refresh=True)
        if RunningCluster(found.resources).deferred_reboots:
            recorder.changes[:] = [each for each in recorder.changes if each.kind != "Rollout"]

    def _preview(self, tenant: Tenant[SiteSettings], recorder: Recorder, *, refresh: bool) -> StoredStack:
        """Runs a preview, and returns the stack's state without its secrets."""
        with self.planned(tenant, recorder, refresh=refresh, to_write=False) as run:
            if run._backend_exists:
                with (
                    run.workspace_for(tenant) as project,
                    explaining(recorder),
                    suppress(automation.StackNotFoundError),
                ):
                    stack = stack_in(project, tenant.name)
                    # If there is no stack, this says so at once. A preview would first wait 5 s for events.
                    found = self._checked_state(tenant, project, stack, recorder)
                    stack.preview(on_event=recorder, refresh=refresh)
                    leftovers.add_to_preview(recorder)
                    return found
            # A preview writes nothing to the backend, not even an empty stack.
            with run_folders.new() as folder:
                scratch = replace(run, backend=Backend.throwaway(str(folder)))
                with scratch.workspace_for(tenant) as project, explaining(recorder):
                    project.create_stack(tenant.name)
                    stack_in(project, tenant.name).preview(on_event=recorder)
        return StoredStack()

    def _state_of(self, tenant: Tenant[SiteSettings], stack: automation.Stack) -> StoredStack:
        """Reads the stack's state without its secrets."""
        return read_stack(self.backend, tenant.name) or export(stack, secrets=False)

    def _checked_state(
        self,
        tenant: Tenant[SiteSettings],
        project: automation.LocalWorkspace,
        stack: automation.Stack,
        recorder: Recorder,
    ) -> StoredStack:
        found = self._state_of(tenant, stack)
        require_only_own_resources(tenant.name, found)
        require_current_state(tenant.name, found, recorder.plan)
        if found.was_hosted not in (None, tenant.is_hosted):
            raise refusals.refused_switch(tenant.name, was_hosted=not tenant.is_hosted)
        secrets_providers.check_move(self.backend, project, found, self.fleet.tenants, recorder.warn)
        secrets_providers.keep_salt(self.backend, Path(project.work_dir), tenant.name, found)
        return found

    def stored(self, tenant: Tenant[SiteSettings]) -> StoredStack:
        """Reads the stack's state with its secrets. That takes no credential of the site."""
        if not self._backend_exists:
            return StoredStack()
        torn_writes.clear_for_reading(self.backend, tenant.name)
        wanted = {**variables.withheld(self.fleet), **self.backend.variables()}
        with self._workspace(wanted) as project:
            try:
                return StoredStack.of(dict(project.export_stack(tenant.name).deployment or {}))
            except automation.StackNotFoundError:
                return StoredStack()

    @property
    def _backend_exists(self) -> bool:
        return self.backend.folder is None or self.backend.folder.exists()

    def workspace_for(
        self, tenant: Tenant[SiteSettings]
    ) -> AbstractContextManager[automation.LocalWorkspace]:
        torn_writes.clear_for_reading(self.backend, tenant.name)
        tenant = self.held.tenant if self.held else tenant
        wanted = {
            **variables.withheld(self.fleet, tenant),
            **variables.for_tenant(self.fleet, tenant, self.backend),
            **dict.fromkeys([RESTORE_VARIABLE, ROTATE_VARIABLE, ROTATE_CA_VARIABLE, IN_FORCE_VARIABLE]),
            **dict.fromkeys([NODES_VARIABLE, EXCUSED_VARIABLE]),
            VALIDATED_DIGEST_VARIABLE: None if tenant.clashes else files_digest(tenant),
            **self.settings,
        }
        return self._workspace(wanted | WARM_PROCESS.ensure_started(), kind_of(tenant.site).plugins)

    def _workspace(
        self, wanted: variables.Variables, plugins: Sequence[str] = ()
    ) -> AbstractContextManager[automation.LocalWorkspace]:
        # Only the tenants that need a plugin wait for it, or fail with it.
        tools = self.tools.with_plugins(plugins, self.report_install)
        return workspace(tools, secrets.resolve_all(wanted), self.cancellation, self.backend.organization)

    @contextmanager
    def sole_writer(self, tenant: Tenant[SiteSettings], recorder: Recorder) -> Iterator[None]:
        """Holds the stack against this machine's other runs, once nothing of a dead run is still at work."""
        with locks.exclusive_lock(self.backend.identity, tenant.name):
            run_folders.clear_abandoned()
            torn_writes.clear_for_writing(self.backend, tenant.name)
            kind_of(tenant.site).wait_for_tasks(tenant, recorder.note)
            yield

    @contextmanager
    def planned(
        self, tenant: Tenant[SiteSettings], recorder: Recorder, *, refresh: bool, to_write: bool
    ) -> Iterator["Runner"]:
        """Plans the tenant, and yields a runner that hands the plan's placement to the program.

        The program makes the same checks, but here a refusal starts no Pulumi process. Outside the tenant's
        windows, the plan and the program get the settings in force.
        """
        management_kubeconfig(tenant)
        if tenant.is_hosted and ROTATE_CA_VARIABLE in self.settings:
            raise refusals.refused_rotation(tenant.name)
        refuse_new_tenant_with_clashes(tenant)
        is_bound, is_restore = self._is_bound_by_windows(tenant), RESTORE_VARIABLE in self.settings
        stored = self.stored(tenant) if refresh or is_bound else StoredStack()
        if refresh:
            self.matching_record(tenant, stored, to_write=to_write)
        cluster, held = RunningCluster(stored.resources), None
        if is_bound and cluster.exists:
            held = cluster.hold_for_a_restore(tenant) if is_restore else cluster.hold(tenant)
        tenant = with_current_nodes(held.tenant if held else tenant, recorder.warn, self.node_record)
        # A secret that cannot be read must refuse the run before healing deletes a machine.
        recorder.conceal = tenant_secrets.concealer(tenant_secrets.values_of(tenant))
        context = PlanContext(
            rotates=ROTATE_VARIABLE in self.settings,
            purpose="restore" if is_restore else "apply",
            defers_replacements=held is not None,
        )
        with (
            self.planner.reserving_capacity_for(tenant, context, to_write=to_write) as plan,
            adding_site_remedies(tenant),
            ExitStack() as folders,
        ):
            refuse_unseen_nodes(plan.cluster)
            refusals.refuse_switch_on_site(plan.cluster)
            refusals.refuse_other_address(plan.cluster)
            recorder.plan, settings = plan, {**self.settings, PLACEMENT_VARIABLE: json.dumps(plan.placement)}
            if tenant.current_nodes is not None:
                settings[NODES_VARIABLE] = current.encode(tenant.current_nodes)
            if held:
                recorder.deferred = [*held.waiting, *plan.deferrable]
                if to_write and not is_restore:
                    cluster.require_undisturbed_by(plan)
                # Patches can be longer than a variable may be.
                file = folders.enter_context(run_folders.new()) / "in-force.json"
                file.write_text(held.in_force.encode())
                settings[IN_FORCE_VARIABLE] = str(file)
            yield replace(self, settings=settings, held=held)

    def _is_bound_by_windows(self, tenant: Tenant[SiteSettings]) -> bool:
        if self.may_disrupt is None:
            return not may_disrupt(windows.windows_of(tenant), SYSTEM_CLOCK.now())
        return not self.may_disrupt

    def matching_record(
        self, tenant: Tenant[SiteSettings], stored: StoredStack, *, to_write: bool
    ) -> SiteRecord | None:
        """Returns the site's record of the tenant, and refuses a state that does not match it.

        A refresh and a destroy act before the program or without it, and so without its checks.
        """
        if stored.site not in (None, tenant.spec.site):
            raise TenantryError(f"Tenant {tenant.name} was made on site {stored.site}; put `site` back.")
        record = kind_of(tenant.site).record(tenant, to_write=to_write)
        if record and record.ca != stored.ca:
            raise TenantryError(
                f"Tenant {tenant.name} is live on its site, but {self.backend} does not hold it, so nothing "
                "was changed. Use the backend that made it or, if that state is lost, run: "
                f"tenantry recover {tenant.name}"
            )
        if record and record.ownership_problems:
            raise TenantryError(
                bullet_list(
                    "Nothing was changed, so that no VM is forgotten.", map(str, record.ownership_problems)
                )
            )
        return record


def _prepare_refresh(tenant: Tenant[SiteSettings], stored: StoredStack, recorder: Recorder) -> bool:
    """Returns False if a refresh could not succeed, because the state's login is of a CA that is gone."""
    if has_former_login(stored):
        recorder.note("not refreshing, since the rotation of the CAs is unfinished")
        return False
    forget_releases_without_workloads(tenant, stored)
    return True


@contextmanager
def adding_site_remedies(tenant: Tenant[SiteSettings]) -> Iterator[None]:
    """Adds to an error whatever remedies the tenant's kind of site knows for it."""
    try:
        yield
    except TenantryError as error:
        if remedies := kind_of(tenant.site).remedies(tenant, str(error)):
            raise TenantryError("\n".join([str(error), *remedies])) from None
        raise
