"""Destroys a tenant."""

from collections.abc import Collection
from functools import partial

from pulumi import automation

from tenantry.automation.engine import dns_records, hosted_releases, leftovers
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.explanations import explaining
from tenantry.automation.engine.management_guard import (
    refuse_to_forget_a_live_host,
    refuse_while_it_manages_others,
)
from tenantry.automation.engine.ownership import require_only_own_resources
from tenantry.automation.engine.resumption import Resumption
from tenantry.automation.engine.runner import Runner, adding_site_remedies
from tenantry.automation.engine.state import deployments
from tenantry.automation.engine.workspace import export, forget, rewrite, stack_in
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def destroy(
    runner: Runner,
    tenant: Tenant[SiteSettings],
    recorder: Recorder,
    *,
    delete_volumes: bool,
    forget_controllers: bool,
    recorded: Collection[str],
) -> list[str]:
    """Deletes the tenant, and returns the volumes that it left, whether they were kept or deleted.

    `recorded` are the tenants that the runner has a record of.
    """
    site, lock_breaker = kind_of(tenant.site), runner.lock_breaker(recorder.note)
    with runner.sole_writer(tenant, recorder), adding_site_remedies(tenant):
        stored = runner.stored(tenant)
        require_only_own_resources(tenant.name, stored)
        record = runner.matching_record(tenant, stored, to_write=True)
        refuse_while_it_manages_others(
            runner, tenant, stored, recorded=recorded, management_is_gone=forget_controllers
        )
        if forget_controllers:
            refuse_to_forget_a_live_host(runner, tenant.name, stored)
        else:
            hosted_releases.require_own_namespace_to_delete(tenant.name, stored)
        if stored.exists:
            with runner.workspace_for(tenant) as project, explaining(recorder):
                stack = stack_in(project, tenant.name)
                Resumption(tenant, stack, lock_breaker).before_destroy(
                    reach_management=not forget_controllers
                )
                dns_records.delete_before_destroy(tenant, stored, recorder.warn)
                if record and not stored.on_site.record:
                    # Now, while the state still has the CA that shows whose it is.
                    site.delete_record(tenant)
                destroy_stack = partial(_destroy_stack, tenant, stack, recorder, forget_controllers)
                lock_breaker.retry_after_stale_lock(stack, destroy_stack)
        runner.cancellation.check()
        leftovers.delete_after_destroy(tenant, recorder)
        return site.kept_volumes(tenant, record, delete=delete_volumes)


def _destroy_stack(
    tenant: Tenant[SiteSettings], stack: automation.Stack, recorder: Recorder, forget_controllers: bool
) -> None:
    stored = export(stack, secrets=False)
    if forget_controllers and stored.is_hosted:
        # The machines depend on its namespace, and `pulumi state delete` takes nothing that has dependents.
        urns = [*stored.kubernetes_objects(), *hosted_releases.dialling_on_delete(stored)]
        rewrite(stack, partial(deployments.without, urns=urns))
    elif forget_controllers:
        for urn in stored.kubernetes_objects():
            forget(stack, urn)
    if urns := list(stored.on_site.refresh_before_destroy):
        stack.refresh(target=urns, on_event=recorder, show_secrets=False)
    # No program runs, so the site's limit on disk work is passed to Pulumi instead.
    stack.destroy(parallel=tenant.site.limits.disk_work, on_event=recorder, remove=True, show_secrets=False)
