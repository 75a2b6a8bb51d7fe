"""Refuses to destroy the management cluster, or to forget it, while other tenants' pods run in it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.hosted.ownership import is_hosted_in
from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.clients.kubernetes.identity import ClusterIdentity, is_one_cluster
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import is_name
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def refuse_while_it_manages_others(
    runner: Runner,
    tenant: Tenant[SiteSettings],
    stored: StoredStack,
    *,
    recorded: Collection[str],
    management_is_gone: bool,
) -> None:
    """Raises if the tenant runs others' controllers, or may. `recorded` are the tenants that have a record.

    With `management_is_gone`, a cluster that cannot be shown to be the management cluster is taken not to be.
    """
    if not (admin := stored.admin_credential("Kubeconfig")):
        return
    management = _fleets_management(runner) or stored.management_kubeconfig
    is_management = _is_same(admin, management) if management else None
    if is_management is False:
        _refuse_for_earlier_tenants(runner, tenant, admin)
        return
    found = _Dependents(runner, admin, management if is_management else None)
    live = _live_tenants(runner) if runner.fleet.file.management else set()
    for name in sorted(
        _candidates(runner, {*recorded, *live}, all_files=bool(is_management)) - {tenant.name}
    ):
        found.look_at(runner.fleet.stand_in(name, tenant.spec.site, 1), is_live=name in live)
    if found.names:
        raise TenantryError(f"It {_runs(found.names, found.hosted)}. Destroy those tenants first.")
    # The cluster itself knows the tenants of other fleets, and those whose state is lost.
    if is_management and (inside := _tenants_in(admin)) is not None:
        _refuse_for_namespaces(inside.managed - {tenant.name}, inside.hosted)
    elif found.doubts and not management_is_gone:
        heading = (
            "It may run other tenants' controllers, so nothing was changed. If it runs none that you need, "
            "add --forget-controllers."
        )
        raise TenantryError(bullet_list(heading, found.doubts))


def refuse_to_forget_a_live_host(runner: Runner, name: str, stored: StoredStack) -> None:
    """Raises if the tenant's control plane is seen to run. Forgotten, it would go on with no owner."""
    kubeconfigs = filter(None, (stored.management_kubeconfig, _fleets_management(runner)))
    for kubeconfig in dict.fromkeys(kubeconfigs) if stored.is_hosted else ():
        if is_hosted_in(kubeconfig, name, stored.ca or ""):
            raise TenantryError(
                f"The management cluster answers, and hosts the control plane of {name}, so nothing was "
                "changed. Leave out --forget-controllers."
            )


def _runs(names: Collection[str], hosted: Collection[str]) -> str:
    others = sorted({*names} - {*hosted})
    parts = [f"hosts the control plane of {', '.join(sorted(hosted))}"] if hosted else []
    return ", and ".join([*parts, f"runs the controllers of {', '.join(others)}"] if others else parts)


class _Namespaces(NamedTuple):
    """The tenants that have a namespace in a cluster: for their controllers, and for their control plane."""

    managed: set[str]
    hosted: set[str]


@dataclass
class _Dependents:
    """Collects the tenants whose states say that their controllers run in the cluster of `admin`."""

    runner: Runner
    admin: str
    # A kubeconfig that is known to lead there.
    management: str | None
    names: list[str] = field(default_factory=list)
    hosted: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def look_at(self, other: Tenant[SiteSettings], *, is_live: bool) -> None:
        try:
            stored = self.runner.stored(other)
        except TenantryError as error:
            if self.management or self.runner.fleet.file.management:
                self.doubts.append(f"the state of {other.name} cannot be read: {error}")
            return
        if theirs := stored.management_kubeconfig:
            is_same = theirs == self.management or _is_same(self.admin, theirs)
            if is_same:
                self.names.append(other.name)
                if stored.is_hosted:
                    self.hosted.append(other.name)
            elif is_same is None:
                self.doubts.append(
                    f"{other.name}'s management cluster does not answer, and its CA is unknown"
                )
        elif self.management and is_live and stored.is_empty:
            self.doubts.append(f"{other.name} is live, but has no state; see: tenantry recover {other.name}")


def _refuse_for_earlier_tenants(runner: Runner, tenant: Tenant[SiteSettings], admin: str) -> None:
    """Covers a former management cluster, and one that is reached through a proxy with a CA of its own.

    Its admin can make any namespace, so only another tenant's state is proof.
    """

    def is_managed_here(name: str) -> bool:
        with suppress(TenantryError):
            theirs = runner.stored(runner.fleet.stand_in(name, tenant.spec.site, 1)).management_kubeconfig
            return theirs is not None and (
                is_one_cluster(admin, theirs) or _uid(theirs) == (_uid(admin) or "")
            )
        return False

    known = _candidates(runner, (), all_files=True) - {tenant.name}
    inside = _tenants_in(admin) if known else None
    if inside and (names := {*filter(is_managed_here, known & (inside.managed | inside.hosted))}):
        raise TenantryError(f"It {_runs(names, names & inside.hosted)}. Destroy those tenants first.")


def _tenants_in(admin: str) -> _Namespaces | None:
    with suppress(TenantryError), ClusterIdentity(admin) as cluster:  # a dead cluster can be destroyed too
        return _Namespaces(cluster.managed_tenants(), cluster.hosted_tenants())
    return None


def _refuse_for_namespaces(managed: set[str], hosted: set[str]) -> None:
    if namespaces := sorted([*map(management_namespace, managed), *map(hosting_namespace, hosted)]):
        raise TenantryError(
            f"It {_runs(managed, hosted)}, which this backend does not hold. Destroy those "
            "tenants first; if a state is lost, `tenantry recover TENANT` rebuilds it. If they are gone, "
            f"run: kubectl delete namespace {' '.join(namespaces)}"
        )


def _live_tenants(runner: Runner) -> set[str]:
    names: set[str] = set()
    for site in runner.fleet.sites.values():
        with suppress(TenantryError):
            inventory = kind_of(site).inventory(site)
            names |= {*inventory.tenants, *inventory.damaged}
    return names


def _candidates(runner: Runner, known: Collection[str], *, all_files: bool) -> set[str]:
    """Returns the tenants that may have controllers. Without `all_files`, a valid file's word is taken."""
    fleet = runner.fleet
    stacks = runner.backend.stacks() if fleet.file.management else None
    without = {
        name for name, each in fleet.tenants.items() if not (each.has_ccm or each.is_hosted or all_files)
    }
    return {*filter(is_name, {*fleet.names(), *known, *(stacks or ())} - without)}


def _is_same(admin: str, management: str) -> bool | None:
    """Says whether both lead to one cluster. If their CAs cannot be compared, the clusters are asked."""
    if (by_authority := is_one_cluster(admin, management)) is not None:
        return by_authority
    # A management cluster that answers is not a cluster that does not.
    return _uid(admin) == uid if (uid := _uid(management)) else None


def _uid(kubeconfig: str) -> str | None:
    with suppress(TenantryError), ClusterIdentity(kubeconfig) as cluster:
        return cluster.uid()
    return None


def _fleets_management(runner: Runner) -> str | None:
    # A destroy uses the kubeconfig in the state, so it can do without this one.
    with suppress(InputError):
        return kubeconfig_of(runner.fleet.file.management) if runner.fleet.file.management else None
    return None
