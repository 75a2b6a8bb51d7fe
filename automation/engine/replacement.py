"""Replaces a failed node's machine, for healing."""

from functools import partial

from tenantry.automation.engine import etcd_members
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.explanations import explaining
from tenantry.automation.engine.ownership import require_only_own_resources
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.engine.workspace import export, stack_in
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def replace_machine(
    runner: Runner, tenant: Tenant[SiteSettings], recorder: Recorder, node: str
) -> StoredStack:
    """Deletes a node's machine and makes another. Whatever would refuse the run does so first."""
    with (
        runner.sole_writer(tenant, recorder),
        runner.planned(tenant, recorder, refresh=True, to_write=True),
    ):
        site = kind_of(tenant.site)
        if (record := site.record(tenant, to_write=True)) and node not in record.lost:
            with runner.workspace_for(tenant) as project, explaining(recorder):
                stack = stack_in(project, tenant.name)
                stored = export(stack, secrets=True)
                require_only_own_resources(tenant.name, stored)
                # It fails if another run holds the stack, which may be why the node is down.
                take_the_lock = partial(stack.refresh, target=[stored.own_urn], show_secrets=False)
                runner.lock_breaker(recorder.note).retry_after_stale_lock(stack, take_the_lock)
            runner.cancellation.check()
            etcd_members.expel(stored, node)
            machines = site.machines(tenant)
            machines.delete(machines.handle_of(node), recorder.note)
    return runner.up(tenant, recorder, refresh=False, remake_lost=True)
