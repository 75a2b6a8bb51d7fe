"""Deletes what a tenant has on its site but not in its state: only what was named before the run began."""

from collections.abc import Callable, Collection

from tenantry.automation.engine import etcd_members
from tenantry.automation.engine.events import Change, Recorder
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import Machine
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.reports import Leftover


def named_for(recorder: Recorder) -> list[Leftover]:
    """Lists what the recorder's run may delete, through Pulumi or after it. A failure holds up no run."""
    if (plan := recorder.plan) is None or plan.is_new:
        return []
    try:
        return kind_of(plan.cluster.tenant.site).leftovers(plan.cluster.tenant, plan)
    except TenantryError as error:
        recorder.warn(f"what earlier runs left could not be listed, and stays: {error}")
        return []


def add_to_preview(recorder: Recorder) -> None:
    """Adds the deletions that Pulumi does not know of to a preview's changes."""
    known = {(each.kind, each.name) for each in recorder.changes if each.action in ("delete", "replace")}
    recorder.changes += [
        _deletion_of(each) for each in named_for(recorder) if (each.label, each.name) not in known
    ]


def delete_after_up(
    named: Collection[Leftover], recorder: Recorder, stored: Callable[[], StoredStack]
) -> None:
    """Deletes those of the named leftovers that are still there. `stored` reads the state's secrets."""
    if not (named and (plan := recorder.plan)):
        return
    tenant, machines = plan.cluster.tenant, {each.machine.name: each.machine for each in plan.cluster.leaving}
    remaining = [each for each in named_for(recorder) if each in named]
    if leaving := [machines[each.name] for each in remaining if each.is_machine]:
        _require_out_of_the_cluster(tenant.name, leaving, stored())
    for each in remaining:
        kind_of(tenant.site).delete_leftover(tenant, each, recorder.note)
        recorder.changes.append(_deletion_of(each))


def delete_after_destroy(tenant: Tenant[SiteSettings], recorder: Recorder) -> None:
    site = kind_of(tenant.site)
    for each in site.leftovers(tenant, None):
        site.delete_leftover(tenant, each, recorder.note)


def _deletion_of(leftover: Leftover) -> Change:
    is_machine = leftover.is_machine
    return Change("delete", leftover.label, leftover.name, is_machine=is_machine, is_critical=is_machine)


def _require_out_of_the_cluster(tenant: str, machines: Collection[Machine], stored: StoredStack) -> None:
    """Asks the cluster itself. The program has too, but only about the machines that it could reach."""
    healthy, _ = etcd_members.split_by_health(stored)
    if not ((healthy or stored.is_hosted) and (kubeconfig := stored.admin_credential("Kubeconfig"))):
        raise TenantryError("No VM was deleted, since the cluster cannot say who is in it. Run again.")
    members = {
        known_as
        for node in healthy[:1]
        for member in node.members()
        for known_as in (member.name, *member.addresses)
    }
    with Kubernetes(kubeconfig) as cluster:
        nodes = cluster.nodes()
    if inside := [
        each.name for each in machines if each.name in nodes or {each.name, str(each.inner_address)} & members
    ]:
        raise TenantryError(
            f"No VM was deleted, since {', '.join(inside)} is still a Node or a member of etcd. Run again, "
            f"and if that does not take it out: tenantry recover {tenant}"
        )
