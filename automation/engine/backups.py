"""Takes a tenant's backup, and restores one."""

from dataclasses import replace

from tenantry.automation.engine import etcd_members
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.runner import Runner
from tenantry.clients.backups import Backup, BackupStore
from tenantry.clients.kubernetes.client import Kubernetes, management_kubeconfig
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.schema.backups import RESTORE_VARIABLE
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def backup_store_of(runner: Runner, name: str) -> BackupStore:
    return BackupStore(runner.fleet.file.backups, name, runner.backend.passphrase)


def take(runner: Runner, tenant: Tenant[SiteSettings], occasion: str) -> str:
    """Takes a backup from a healthy control-plane node, and returns where it is."""
    stored, backup_store = runner.stored(tenant), backup_store_of(runner, tenant.name)
    if not (stored.secrets and stored.nodes):
        raise TenantryError(
            f"{runner.backend} holds no cluster of {tenant.name}. Run: tenantry up {tenant.name}"
        )
    healthy, faults = etcd_members.split_by_health(stored)
    if not healthy:
        raise TemporaryError(
            bullet_list("No control-plane node has a healthy etcd to take a snapshot of.", faults.values())
        )
    return f"{backup_store}/{backup_store.take(healthy[0], stored.secrets, occasion)}"


def choose(runner: Runner, tenant: Tenant[SiteSettings], asked: str | None, *, force: bool) -> Backup:
    """Returns the backup to restore, after every check that can refuse a restore before anything is wiped."""
    stored, backup_store = runner.stored(tenant), backup_store_of(runner, tenant.name)
    found = [
        each
        for each in backup_store.list_backups()
        if each.name == asked or (not asked and (stored.ca or each.ca).startswith(each.ca))
    ]
    if not found:
        which = f"backup {asked!r}" if asked else "backup of this cluster"
        raise InputError(f"{backup_store} has no {which}. To list them: tenantry backup {tenant.name} --list")
    with backup_store.open(found[-1].name) as backup:
        if stored.ca not in (None, backup.secrets.fingerprint):
            raise InputError(
                f"Backup {asked} is of an earlier cluster of this name. Destroy the present one first."
            )
    if not force and (healthy := etcd_members.split_by_health(stored)[0]):
        raise TenantryError(
            f"etcd on {healthy[0].name} is healthy, so nothing was changed. "
            "To lose all that it has gained since the backup, add --force."
        )
    return found[-1]


def restore(runner: Runner, tenant: Tenant[SiteSettings], recorder: Recorder, backup: Backup) -> None:
    """Applies the tenant's files with a run that starts its control plane from the backup."""
    if runner.stored(tenant).is_empty and (kubeconfig := management_kubeconfig(tenant)):
        with Kubernetes(kubeconfig) as management:
            for each in kind_of(tenant.site).controllers(tenant).workloads:
                if each.cluster == "management":
                    management.delete_release_records(each.namespace, each.name, all_revisions=True)
    restoring = replace(runner, settings={**runner.settings, RESTORE_VARIABLE: backup.name})
    restoring.up(tenant, recorder, refresh=False, remake_lost=True)
