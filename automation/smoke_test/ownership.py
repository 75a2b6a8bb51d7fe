"""Keeps the smoke test away from every tenant and volume but its own. Each check asks the live site."""

from collections.abc import Iterator

from tenantry.automation import batch
from tenantry.automation.engine import destruction
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.state.backend import backend_of
from tenantry.automation.smoke_test.scratch_fleet import ScratchFleet
from tenantry.automation.terminal import counted
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.clients.kubernetes.identity import ClusterIdentity
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def refuse_if_taken(fleet: Fleet, tenant: Tenant[SiteSettings]) -> None:
    """Refuses a name or an id that the real fleet's state, the site or the management cluster knows."""
    name, site, backend = tenant.name, tenant.spec.site, backend_of(fleet)
    stacks = backend.stacks()
    if batch.runner_for(fleet).stored(tenant).exists if stacks is None else name in stacks:
        raise InputError(f"{backend} holds a tenant {name}. Choose another --name for the test.")
    inventory = kind_of(tenant.site).tenant_inventory(tenant)
    if name in inventory.tenants or name in inventory.damaged:
        raise InputError(
            f"Site {site} has a tenant {name}. Choose another --name. If a smoke test left it, run "
            "`tenantry smoke-test --clean-up` as the same user, on the same machine and fleet folder."
        )
    for other, live in inventory.tenants.items():
        if live.id == tenant.spec.id:
            raise InputError(f"Tenant {other} has id {live.id} on site {site}. Choose another --id.")
    if namespaces := _namespaces_of(tenant):
        raise InputError(
            f"The management cluster has a tenant {name}, in {namespaces[0]}. Choose another --name."
        )


def refuse_if_volumes_were_kept(tenant: Tenant[SiteSettings]) -> None:
    """Refuses the name of a destroyed tenant that left volumes, since the test could not delete only its own.

    Listing them writes to the site for a moment, so the operator must have agreed to the test.
    """
    if volumes := kind_of(tenant.site).kept_volumes(tenant, None, delete=False):
        heading = f"An earlier tenant {tenant.name} left these volumes. Choose another --name for the test."
        raise InputError(bullet_list(heading, volumes))


def destroy(scratch: ScratchFleet, recorder: Recorder) -> str:
    """Destroys the throwaway and its volume, and says what was deleted.

    A tenant is the throwaway if it has the CA of the scratch fleet's state. A volume is if it has the UID of
    the test's claim, since a backing store may hold those of an earlier tenant with the same name.
    """
    runner = batch.runner_for(scratch.load())
    tenant = runner.fleet.tenant(scratch.tenant)
    site = kind_of(tenant.site)
    record = site.record(tenant, to_write=True)
    if record and record.ca != runner.stored(tenant).ca:
        raise TenantryError(
            f"The tenant {tenant.name} on site {tenant.spec.site} is not the one that this smoke test made, "
            f"so nothing was deleted. To forget the test, delete {scratch.folder}."
        )
    volumes = destruction.destroy(
        runner, tenant, recorder, delete_volumes=False, forget_controllers=False, recorded=()
    )
    own = [each for each in volumes if _is_own(each, scratch)]
    others = [each for each in volumes if each not in own]
    if own and others:
        heading = (
            "No volume was deleted, since the test did not make those below. To keep them, have an admin "
            f"delete {', '.join(own)}, and clean up again. To delete them all, run: "
            f"tenantry destroy {tenant.name} --delete-volumes --fleet {scratch.argument}"
        )
        raise TenantryError(bullet_list(heading, others))
    if others:
        recorder.warn(bullet_list("the test did not make these volumes, so they stay:", others))
    if own:
        recorder.note("deleting the test's volume")
        site.kept_volumes(tenant, record, delete=True)
    return f"{counted(len(recorder.changes), 'resource')} and {counted(len(own), 'volume')} were deleted"


def confirm_gone(scratch: ScratchFleet, _: Recorder) -> str:
    """Fails unless the throwaway is seen to be gone. Only then does its state go too."""
    if found := list(_remains(scratch.load().tenant(scratch.tenant), scratch)):
        raise TenantryError(bullet_list("The destroy left these behind:", found))
    scratch.delete()
    return "nothing of the tenant is left"


def _remains(tenant: Tenant[SiteSettings], scratch: ScratchFleet) -> Iterator[str]:
    site = kind_of(tenant.site)
    if site.record(tenant, to_write=False):
        yield f"the site's record of {tenant.name}"
        return
    yield from (f"{each.label} {each.id}" for each in site.leftovers(tenant, None))
    volumes = site.kept_volumes(tenant, None, delete=False) if scratch.claim else []
    yield from (f"volume {each}" for each in volumes if _is_own(each, scratch))
    yield from (f"namespace {each} of the management cluster" for each in _namespaces_of(tenant))


def _is_own(volume: str, scratch: ScratchFleet) -> bool:
    return bool(scratch.claim) and scratch.claim in volume


def _namespaces_of(tenant: Tenant[SiteSettings]) -> list[str]:
    if not (kubeconfig := management_kubeconfig(tenant)):
        return []
    with ClusterIdentity(kubeconfig) as management:
        tenants = {
            management_namespace(tenant.name): management.managed_tenants(),
            hosting_namespace(tenant.name): management.hosted_tenants(),
        }
    return [namespace for namespace, names in tenants.items() if tenant.name in names]
