"""Takes a tenant's backup, and restores one."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tenantry.automation.engine import etcd_members
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.backups import Backup, BackupStore, SnapshotSource
from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.hosted.ownership import ca_in, refuse_strangers_namespace
from tenantry.clients.kubernetes.client import Kubernetes, hosting_kubeconfig, management_kubeconfig
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.components.restore import plan_members
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.plan.hosted.names import CONTROL_PLANE_RELEASE, ENDPOINT_RELEASE, hosting_namespace
from tenantry.fleet.schema.backups import RESTORE_FORCE_VARIABLE, RESTORE_ID_VARIABLE, RESTORE_VARIABLE
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.provider import hosted
from tenantry.provider.restore import guard
from tenantry.provider.restore.requests import RestoreRequest
from tenantry.provider.talos import EtcdWipe, Rollout
from tenantry.sites import kind_of
from tenantry.sites.controllers import controllers_of
from tenantry.sites.plans import PlanContext


def backup_store_of(runner: Runner, name: str) -> BackupStore:
    return BackupStore(runner.fleet.file.backups, name, runner.backend.passphrase)


def take(runner: Runner, tenant: Tenant[SiteSettings], occasion: str) -> str:
    """Takes a backup from a healthy member of etcd, and returns where it is."""
    stored, backup_store = runner.stored(tenant), backup_store_of(runner, tenant.name)
    if not (stored.secrets and stored.is_bootstrapped):
        raise TenantryError(
            f"{runner.backend} holds no cluster of {tenant.name}. "
            f"If it is new, run: tenantry up {tenant.name}\n"
            f"If it is live and its state is lost, run: tenantry recover {tenant.name}"
        )
    with _snapshot_source(tenant, stored, stored.secrets) as source:
        # A restore that has not ended still needs its backup.
        name = backup_store.take(source, stored.secrets, occasion, spare=_unfinished_restore(stored).backup)
    return f"{backup_store}/{name}"


@contextmanager
def _snapshot_source(
    tenant: Tenant[SiteSettings], stored: StoredStack, secrets: ClusterSecrets
) -> Iterator[SnapshotSource]:
    if stored.is_hosted:
        with HostedEtcd(hosting_kubeconfig(tenant), tenant.name, secrets) as etcd:
            yield etcd
        return
    healthy, faults = etcd_members.split_by_health(stored)
    if not healthy:
        raise TemporaryError(
            bullet_list("No control-plane node has a healthy etcd to take a snapshot of.", faults.values())
        )
    yield healthy[0]


@dataclass(frozen=True)
class Restore:
    """A restore that has passed every check which can refuse it before anything is written."""

    backup: Backup
    id: str
    force: bool
    # Whether it only finishes one whose etcd runs already, and so wipes nothing.
    resumes: bool = False


def choose(runner: Runner, tenant: Tenant[SiteSettings], asked: str | None, *, force: bool) -> Restore:
    """Chooses the backup, and checks the restore. The program checks again, once the runner has written."""
    stored, backup_store = runner.stored(tenant), backup_store_of(runner, tenant.name)
    unfinished = _unfinished_restore(stored)
    may_resume = unfinished.backup and not (asked or force)
    if may_resume and stored.secrets and _healthy_member(tenant, stored, stored.secrets):
        asked = unfinished.backup  # etcd runs from it already, so only the rest is left to do
    found = [
        each
        for each in backup_store.list_backups()
        if each.name == asked or (not asked and (stored.ca or each.ca).startswith(each.ca))
    ]
    if not found:
        which = f"backup {asked!r}" if asked else "backup of this cluster"
        raise InputError(f"{backup_store} has no {which}. To list them: tenantry backup {tenant.name} --list")
    backup = found[-1]
    with backup_store.open(backup.name) as contents:
        secrets = contents.secrets
    if (stored.ca or _live_ca(tenant)) not in (None, secrets.fingerprint):
        raise InputError(
            f"Backup {backup.name} is of an earlier cluster of this name. Destroy the present one first."
        )
    if tenant.is_hosted:
        # Without a state, the restore deletes Helm's records there before the program has looked.
        refuse_strangers_namespace(hosting_kubeconfig(tenant), tenant.name, secrets.fingerprint)
    # The nodes no longer accept the CAs of a backup from before they were replaced.
    if not force and (healthy := _healthy_member(tenant, stored, stored.secrets or secrets)):
        if backup.name == unfinished.backup:
            return Restore(backup, unfinished.id, force, resumes=True)
        raise guard.refusal(tenant.name, healthy, "changed", is_state_lost=not stored.is_bootstrapped)
    return Restore(backup, uuid.uuid4().hex[:12], force)


def restore(runner: Runner, tenant: Tenant[SiteSettings], recorder: Recorder, chosen: Restore) -> None:
    """Applies the tenant's files with a run that starts its control plane from the backup."""
    if runner.stored(tenant).is_empty and (kubeconfig := management_kubeconfig(tenant)):
        with Kubernetes(kubeconfig) as management:
            # The state has none of them, and Helm would refuse their names.
            for namespace, name in _management_releases(tenant):
                management.delete_release_records(namespace, name, all_revisions=True)
    request = {
        RESTORE_VARIABLE: chosen.backup.name,
        RESTORE_ID_VARIABLE: chosen.id,
        RESTORE_FORCE_VARIABLE: str(chosen.force),
    }
    restoring = replace(runner, settings={**runner.settings, **request})
    restoring.up(tenant, recorder, refresh=False, remake_lost=True)


def _unfinished_restore(stored: StoredStack) -> RestoreRequest:
    """Returns the restore that has wiped etcd and not ended. Its backup is empty if there is none."""
    wiped_for = {each.type: each.outputs.get("wiped_for", "") for each in stored.resources}
    last = wiped_for.get(EtcdWipe.type_token) or wiped_for.get(hosted.EtcdWipe.type_token, "")
    return RestoreRequest.parse("" if last == wiped_for.get(Rollout.type_token) else last)


def _live_ca(tenant: Tenant[SiteSettings]) -> str | None:
    """Returns the fingerprint that the site's record bears, or else a hosted control plane's namespace."""
    if record := kind_of(tenant.site).record(tenant, to_write=True):
        return record.ca
    return ca_in(hosting_kubeconfig(tenant), tenant.name) if tenant.is_hosted else None


def _management_releases(tenant: Tenant[SiteSettings]) -> list[tuple[str, str]]:
    controllers = controllers_of(tenant).workloads
    releases = [(each.namespace, each.name) for each in controllers if each.cluster == "management"]
    if tenant.is_hosted:
        releases += [
            (hosting_namespace(tenant.name), each) for each in (ENDPOINT_RELEASE, CONTROL_PLANE_RELEASE)
        ]
    return releases


def _healthy_member(tenant: Tenant[SiteSettings], stored: StoredStack, secrets: ClusterSecrets) -> str | None:
    """Asks the control plane that the state has, since the file may ask for the other kind."""
    is_hosted = tenant.is_hosted if stored.was_hosted is None else stored.was_hosted
    if is_hosted:
        return guard.healthy_pod(secrets, hosting_kubeconfig(tenant), tenant.name)
    return guard.healthy_member(secrets, _members(tenant, stored))


def _members(tenant: Tenant[SiteSettings], stored: StoredStack) -> dict[str, str]:
    """Returns the text of the route to each node that may run etcd. Without a state, the site knows them."""
    if stored.control_plane:
        return stored.control_plane
    site = kind_of(tenant.site)
    return plan_members(
        site.plan(tenant, site.observe(tenant, to_write=True), PlanContext(purpose="restore")).cluster
    )
