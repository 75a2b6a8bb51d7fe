"""Picks up after a run that was killed. Every step can itself be killed and repeated.

Pulumi notes each operation as pending before it starts. Our creates adopt what they find, so a pending one
only has to be forgotten. What it may have made and is no longer wanted is found by its mark and deleted.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pulumi import automation

from tenantry.automation.engine import dns_records, hosted_releases
from tenantry.automation.engine.state import deployments
from tenantry.automation.engine.state.locks import StaleLockBreaker
from tenantry.automation.engine.state.stored import PendingOperation, StoredStack, is_in_management
from tenantry.automation.engine.workspace import export, rewrite
from tenantry.clients.helm.releases import ReleaseId
from tenantry.clients.helm.removal import prepare_removal
from tenantry.clients.hosted.ownership import stranger_in
from tenantry.clients.kubernetes.client import Kubernetes, management_kubeconfig
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.waiting import TemporaryError
from tenantry.components.type_tokens import RELEASE, is_add_on
from tenantry.fleet.plan.dns_names import names_of
from tenantry.fleet.plan.installations import all_installations
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.controllers import controllers_of
from tenantry.sites.plans import SitePlan
from tenantry.sites.state import StateRepairs


@dataclass(frozen=True)
class Resumption:
    tenant: Tenant[SiteSettings]
    stack: automation.Stack
    lock_breaker: StaleLockBreaker

    def before_up(self, found: StoredStack, plan: SitePlan | None, *, reach_tenant: bool) -> None:
        """Clears what a killed run left pending in the state, which was `found` so.

        `reach_tenant` is false for a restore: that cluster does not answer, and will be overwritten.
        """
        repairs = repairs_before_up(found, plan)
        if found.pending:
            stored = self._take_over()
            if any(hosted_releases.is_part(each.resource) for each in stored.pending):
                hosted_releases.require_own_host(self.tenant, stored, is_restoring=not reach_tenant)
            dns_records.delete_unrecorded(self.tenant, stored, {each.name for each in names_of(self.tenant)})
            pending = [
                each
                for each in stored.pending
                if reach_tenant or each.resource.type != RELEASE or is_in_management(each.resource)
            ]
            for operation in pending:
                if operation.resource.type == RELEASE:
                    self._repair_release(stored, operation)
            urns = [each.resource.urn for each in pending]
            self._forget_pending(stored, [urn for urn in urns if urn not in repairs.forget])
        self._repair(repairs)
        if plan and reach_tenant:
            self._prepare_removed_add_ons(found, plan)
        # A plugin may fail to delete a machine that is gone already, as after a lost reply.
        existing = [*plan.cluster.machines, *(each.machine for each in plan.cluster.leaving)] if plan else []
        if leaving := {*found.on_site.machines.values()} - {each.name for each in existing}:
            self.forget_lost_machines(among=leaving)

    def before_destroy(self, *, reach_management: bool) -> None:
        """Clears what a killed run left pending in the management cluster, and drops what is out of reach."""
        found = export(self.stack, secrets=False)
        if found.pending:
            stored = self._take_over()
            dns_records.delete_unrecorded(self.tenant, stored, keep=())
            in_management = [
                each for each in stored.pending if reach_management and is_in_management(each.resource)
            ]
            for operation in in_management:
                if hosted_releases.is_part(operation.resource) and self._has_a_namesake(stored):
                    continue
                if operation.resource.type == RELEASE:
                    self._repair_release(stored, operation)
                elif operation.action == "creating" and (kubeconfig := management_kubeconfig(self.tenant)):
                    with Kubernetes(kubeconfig) as management:
                        management.delete_namespace(operation.resource.inputs["metadata"]["name"])
            self._forget_pending(stored, [each.resource.urn for each in in_management])
        self._repair(kind_of(self.tenant.site).state_repairs(self.tenant, None, found.resources))
        if reach_management:
            self._repair(StateRepairs(forget=tuple(hosted_releases.uninstalled_releases(self.tenant, found))))

    def forget_lost_machines(self, among: Container[str] | None = None) -> None:
        """Drops from the state the machines that the site proves gone, so that the next update makes them.

        Only those are refreshed, so this works while another part of the site, or a cluster, is down.
        """
        record = kind_of(self.tenant.site).record(self.tenant, to_write=True)
        if record is None or record.ownership_problems:
            return
        if lost := {node for node in record.lost if among is None or node in among}:
            stored = export(self.stack, secrets=False)
            urns = [urn for urn, node in stored.on_site.machines.items() if node in lost]
            if urns and record.ca == stored.ca:
                refresh = partial(self.stack.refresh, target=urns, show_secrets=False)
                self.lock_breaker.retry_after_stale_lock(self.stack, refresh)

    def forget_lost_hosted_parts(self, *, is_restoring: bool) -> bool:
        """Drops from the state what a hosted control plane has lost, and says whether there was any."""
        if not self.tenant.is_hosted:
            return False
        stored = export(self.stack, secrets=is_restoring)
        urns = hosted_releases.release_lost_parts(self.tenant, stored, is_restoring=is_restoring)
        self._repair(StateRepairs(forget=tuple(urns)))
        return bool(urns)

    def _prepare_removed_add_ons(self, found: StoredStack, plan: SitePlan) -> None:
        """Readies them for Helm's uninstall, and drops from the state those that are gone already."""
        wanted = {f"{each.namespace}/{each.name}" for each in all_installations(plan.cluster)}
        removed = {
            each.urn: ReleaseId(each.inputs["namespace"], each.inputs["name"])
            for each in found.resources
            if is_add_on(each.urn) and each.id not in wanted
        }
        if removed and (kubeconfig := export(self.stack, secrets=True).admin_credential("Kubeconfig")):
            gone = []
            # The run may be what brings the cluster back.
            with suppress(TemporaryError), PlainObjects(kubeconfig) as api:
                gone = [urn for urn, release in removed.items() if not prepare_removal(api, release)]
            self._repair(StateRepairs(refresh=tuple(gone)))

    def _repair(self, repairs: StateRepairs) -> None:
        if repairs.forget:
            drop = partial(rewrite, self.stack, partial(deployments.without, urns=repairs.forget))
            self.lock_breaker.retry_after_stale_lock(self.stack, drop)
        if repairs.refresh:
            refresh = partial(self.stack.refresh, target=list(repairs.refresh), show_secrets=False)
            self.lock_breaker.retry_after_stale_lock(self.stack, refresh)

    def _take_over(self) -> StoredStack:
        """Takes the stack's lock once, and returns its state.

        A live run has pending operations too. Only the lock tells it from a dead one.
        """
        stored = export(self.stack, secrets=True)
        take_the_lock = partial(self.stack.refresh, target=[stored.own_urn], show_secrets=False)
        self.lock_breaker.retry_after_stale_lock(self.stack, take_the_lock)
        self.lock_breaker.report(
            f"picking up {len(stored.pending)} unfinished operations of a run that was killed"
        )
        return stored

    def _forget_pending(self, stored: StoredStack, urns: list[str]) -> None:
        """Clears the pending operations, and reads again whatever was being changed or deleted."""
        known = {resource.urn for resource in stored.resources}
        targets = [stored.own_urn, *(urn for urn in urns if urn in known)]
        self.stack.refresh(target=targets, clear_pending_creates=True, show_secrets=False)

    def _has_a_namesake(self, stored: StoredStack) -> bool:
        """Says whether another cluster has the tenant's hosted namespace, as it may in another host."""
        kubeconfig = management_kubeconfig(self.tenant)
        return bool(kubeconfig and stranger_in(kubeconfig, self.tenant.name, stored.ca or ""))

    def _repair_release(self, stored: StoredStack, operation: PendingOperation) -> None:
        inputs, is_management = operation.resource.inputs, is_in_management(operation.resource)
        kubeconfig = (
            management_kubeconfig(self.tenant) if is_management else stored.admin_credential("Kubeconfig")
        )
        if kubeconfig and operation.action == "updating" and hosted_releases.is_part(operation.resource):
            hosted_releases.fail_killed_upgrade(kubeconfig, ReleaseId(inputs["namespace"], inputs["name"]))
        elif kubeconfig:
            with Kubernetes(kubeconfig) as cluster:
                cluster.delete_release_records(
                    inputs["namespace"], inputs["name"], all_revisions=operation.action == "creating"
                )


def forget_releases_without_workloads(tenant: Tenant[SiteSettings], stored: StoredStack) -> None:
    """Deletes Helm's records of each controller whose workload was deleted by hand.

    A refresh notices a release that is gone, but not one whose objects are.
    """
    kubeconfigs = {
        "management": management_kubeconfig(tenant),
        "tenant": stored.admin_credential("Kubeconfig"),
    }
    for controller in controllers_of(tenant).workloads if stored.is_bootstrapped else ():
        if kubeconfig := kubeconfigs[controller.cluster]:
            with suppress(TemporaryError), Kubernetes(kubeconfig) as cluster:
                if cluster.workload(controller) is None:
                    cluster.delete_release_records(controller.namespace, controller.name, all_revisions=True)


def repairs_before_up(found: StoredStack, plan: SitePlan | None) -> StateRepairs:
    """Returns none for a state of another site or cluster, whose ids mean nothing here."""
    if plan is None or (found.site, found.ca) != (plan.cluster.tenant.spec.site, plan.cluster.recorded_ca):
        return StateRepairs()
    return kind_of(plan.cluster.tenant.site).state_repairs(plan.cluster.tenant, plan, found.resources)
