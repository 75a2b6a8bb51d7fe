"""What a tenant owns in Proxmox besides its VMs, and all that its controllers may reach."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pulumi
import pulumi_proxmoxve

from tenantry.components.addresses import AddressedPlan
from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent
from tenantry.components.concurrency_limit import ConcurrencyLimit, R
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponentsArgs
from tenantry.provider.resource import Resource
from tenantry.sites.proxmox import resources
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.resources.on_site import SiteGuard
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS


@dataclass(frozen=True)
class ControllerLogin:
    identity: access.Identity
    token: pulumi.Output[str]
    acls: list[pulumi.CustomResource]


class TenantScope(ChildComponent):
    def __init__(self, plan: ProxmoxPlan, args: SiteComponentsArgs) -> None:
        super().__init__("tenantry:proxmox:TenantScope", "scope", args.parent)
        self._plan = plan
        self.addressed = AddressedPlan(plan.cluster, None, args.hosted_address)
        site = plan.tenant.site
        self.disk_work = ConcurrencyLimit(site.endpoint, "disks", site.limits.disk_work)
        self._storage_work: dict[str, ConcurrencyLimit] = {}
        # The VMs that migrate in this run, in their order.
        self.migrations: list[pulumi_proxmoxve.VmLegacy] = []
        # Every write to a pool, a user or an ACL takes one lock on the whole cluster.
        self._access_writes = ConcurrencyLimit(site.endpoint, "access", site.limits.access_writes)
        self.on_site = {"endpoint": site.endpoint, "insecure": site.insecure, "tenant": plan.tenant.name}
        # The credential comes from the environment, which keeps it out of the state.
        self.provider = pulumi_proxmoxve.Provider(
            self.child_name("site"),
            # So does the one of several endpoints that works, since a refresh or a destroy runs no program.
            endpoint=None if site.has_failover else site.endpoint,
            insecure=site.insecure,
            opts=pulumi.ResourceOptions(parent=self),
        )
        # The storage comes first: once the ledger names it, the volumes behind it count as this tenant's.
        self.pool = self._own(
            resources.ResourcePool,
            access.pool_id(plan.tenant.name),
            [*args.guards, *self._storages(args.guards)],
            ledger=pulumi.Output.all(ca=args.ca_fingerprint, current_ca=args.current_ca).apply(
                lambda fingerprints: plan.ledger.with_fields(**fingerprints).encode()
            ),
            serial=args.serial,
            has_own_segment=plan.layout.has_own_segment,
        )
        self.logins = {identity.controller: self._login(identity) for identity in plan.identities}
        self.register_outputs({})

    def declare_on_storage(self, lock: str, make: Callable[[DependsOn], R], after: DependsOn) -> R:
        """Declares what allocates disks, within the limits of the storage that `lock` names and of the site.

        An allocation holds the storage's lock, for which others wait only 10 s.
        """
        site = self._plan.tenant.site
        limit = ConcurrencyLimit(site.endpoint, f"storage {lock}", site.limits.disk_work_per_storage)
        # The storage's slot comes first, so that no VM holds one of the site's while it waits.
        return self._storage_work.setdefault(lock, limit).declare(
            partial(self.disk_work.declare, make), after
        )

    def guard(self, vms: Sequence[pulumi.Resource]) -> None:
        """Keeps the plugin from deleting VMs and ACLs on another site, if the state has no endpoint."""
        if self._plan.tenant.site.has_failover:
            acls = [acl for login in self.logins.values() for acl in login.acls]
            OwnResource(SiteGuard, "site", self, [*vms, *acls], **self.on_site)

    def _storages(self, after: Sequence[pulumi.Resource]) -> list[OwnResource]:
        plan, name = self._plan, self._plan.tenant.name
        default = {DEFAULT_CLASS: plan.ledger.volumes} if plan.ledger.volumes else {}
        storages: list[OwnResource] = []
        for volume_class, definition in (default | plan.ledger.volume_classes).items():
            storage = access.storage_id(name, volume_class)
            storages.append(
                self._own(
                    resources.Storage,
                    storage,
                    # One at a time, since all definitions are in one file with one lock.
                    [*after, *storages[-1:]],
                    definition=definition,
                    hosts=sorted({vm.host for vm in plan.vms}),
                    owns_volumes=storage in plan.owned_storages,
                    adopts_volumes=plan.tenant.site.grant(name).adopt_volumes,
                    volume_class=None if volume_class == DEFAULT_CLASS else volume_class,
                )
            )
        return storages

    def _login(self, identity: access.Identity) -> ControllerLogin:
        name = identity.controller
        user = self._own(resources.User, name, [self.pool], user=identity.user)
        token_id = identity.token(self._plan.ledger.token_generation)
        token = self._own(resources.Token, name, [user], user=identity.user, name=token_id.partition("!")[2])
        # A privilege-separated token may do only what both it and its user may.
        holders: dict[str, tuple[OwnResource, dict[str, Any]]] = {
            "user": (user, {"user_id": identity.user}),
            "token": (token, {"token_id": token_id}),
        }
        acls: list[pulumi.CustomResource] = [
            self._access_writes.declare(partial(self._acl, right, kind, subject), [holder])
            for right in identity.rights
            for kind, (holder, subject) in holders.items()
        ]
        return ControllerLogin(identity, token.output("value"), acls)

    def _acl(
        self, right: access.Right, kind: str, subject: dict[str, Any], after: DependsOn
    ) -> pulumi_proxmoxve.Acl:
        _, dot, volume_class = right.path.partition(".")
        return pulumi_proxmoxve.Acl(
            self.child_name(f"{right.role}{dot}{volume_class}-{kind}"),
            path=right.path,
            role_id=right.role,
            propagate=right.propagates,
            **subject,
            # A rotation replaces it, also in a cluster that its user protects.
            opts=pulumi.ResourceOptions(parent=self, provider=self.provider, depends_on=after, protect=False),
        )

    def _own(
        self, kind: type[Resource], name: str, after: Sequence[pulumi.Resource], /, **inputs: Any
    ) -> OwnResource:
        def make(depends_on: DependsOn) -> OwnResource:
            return OwnResource(kind, name, self, depends_on, **self.on_site, **inputs)

        return make(after) if kind is resources.Storage else self._access_writes.declare(make, after)
