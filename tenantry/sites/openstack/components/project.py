"""Declares a tenant's project, its record and its credentials, and the provider that works inside it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

import pulumi
import pulumi_openstack

from tenantry.components.checks import DependsOn, are_due
from tenantry.components.component import ChildComponent, Component
from tenantry.components.own_resource import OwnResource
from tenantry.components.site import SiteComponentsArgs
from tenantry.provider.resource import Resource
from tenantry.sites.openstack import resources
from tenantry.sites.openstack.api.logins import login_of
from tenantry.sites.openstack.plan import names, quotas
from tenantry.sites.openstack.plan.collections import CREDENTIALS, Collection
from tenantry.sites.openstack.plan.model import OpenStackPlan

R = TypeVar("R", bound=pulumi.CustomResource)
# The id and the secret of an application credential.
Login = tuple[pulumi.Input[str], pulumi.Output[str]]


class TenantScope(ChildComponent):
    """Everything depends on the record, so it is written first and deleted last."""

    def __init__(self, plan: OpenStackPlan, args: SiteComponentsArgs) -> None:
        super().__init__("tenantry:openstack:TenantScope", "scope", args.parent)
        self.plan = plan
        project = [self._project(args)] if plan.place.project_name else []
        self.record = self._record(args, [*args.guards, *project])
        self._credentials = {
            role: self.own(resources.Credential, role, self, key=key, reads_only=role == "ccm")
            for role, key in plan.credentials.items()
        }
        self._provider = self._declare_provider()
        self.register_outputs({})

    def login_for(self, role: str) -> Login:
        if made := self._credentials.get(role):
            return made.output("credential_id"), made.output("secret")
        given = login_of(self.plan.tenant.site, self.plan.tenant.name)
        return self.plan.access.credential_id, pulumi.Output.secret(given.secret)

    @property
    def nova_login(self) -> dict[str, pulumi.Input[str]]:
        """The inputs with which a resource makes its object in Nova. A given project's login needs none."""
        if not self.plan.place.project_name:
            return {}
        credential_id, secret = self.login_for(names.PROVISIONER)
        return {"credential_id": credential_id, "credential_secret": secret}

    def own(
        self,
        model: type[Resource],
        name: str,
        parent: Component,
        after: Sequence[pulumi.Resource] = (),
        /,
        **inputs: Any,
    ) -> OwnResource:
        """Declares one of our own resources in the project."""
        return OwnResource(
            model, name, parent, [self.record, *after], place=asdict(self.plan.place), **inputs
        )

    def marked(
        self,
        make: Callable[..., R],
        collection: Collection,
        key: str,
        parent: Component,
        after: Sequence[pulumi.Resource] = (),
        ignored: Sequence[str] = (),
        /,
        **inputs: Any,
    ) -> R:
        """Declares one of the plugin's resources, with its mark in the request that makes it."""
        live = self.plan.contents.own(collection).get(key)
        inputs[collection.marked_in] = names.mark(self.plan.tenant.name, key)
        options = self.options(parent, live.id if live else None, after, ignored)
        return make(parent.child_name(key), **inputs, opts=options)

    def options(
        self, parent: Component, live_id: str | None, after: DependsOn = (), ignored: Sequence[str] = ()
    ) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(
            parent=parent,
            provider=self._provider,
            depends_on=after,
            # This adopts what a killed run made, and does nothing if the state has that id. A preview
            # may lack the login that it takes, and a recovery reads the object instead.
            import_=live_id if are_due() else None,
            ignore_changes=list(ignored) or None,
            # A destroy goes by the marks, since the state may lack what holds on to this.
            deleted_with=self.record,
        )

    def _project(self, args: SiteComponentsArgs) -> OwnResource:
        plan, tenant = self.plan, self.plan.tenant
        return OwnResource(
            resources.TenantProject,
            plan.place.project_name,
            self,
            args.guards,
            place=asdict(plan.place),
            tenant_id=tenant.spec.id,
            site=tenant.spec.site,
            ca=args.ca_fingerprint,
            roles=tenant.site.roles,
            quotas=quotas.quotas_of(plan),
            peak=quotas.peak_of(plan),
        )

    def _record(self, args: SiteComponentsArgs, after: Sequence[pulumi.Resource]) -> OwnResource:
        record = self.plan.record
        fingerprints = pulumi.Output.all(ca=args.ca_fingerprint, current_ca=args.current_ca)
        mark = fingerprints.apply(lambda each: replace(record.mark, **each).steady_labels())
        return OwnResource(
            resources.SiteRecord,
            names.RECORD,
            self,
            after,
            place=asdict(self.plan.place),
            **{**vars(record), "mark": mark},
            serial=args.serial,
            bootstrapped=record.mark.bootstrapped,
        )

    def _declare_provider(self) -> pulumi_openstack.Provider:
        """Gives every setting that the SDK or the plugin would otherwise take from an OS_* variable."""
        plan, access = self.plan, self.plan.access
        credential_id, secret = self.login_for(names.PROVISIONER)
        # With a login that is yet to be made, a preview would show each of the plugin's resources as changed.
        is_replaced = plan.credentials.get(names.PROVISIONER, "") not in ("", *plan.contents.own(CREDENTIALS))
        keeps_login = pulumi.runtime.is_dry_run() and is_replaced and plan.contents.own(CREDENTIALS)
        ignored = ["applicationCredentialId", "applicationCredentialSecret"] if keeps_login else None
        return pulumi_openstack.Provider(
            self.child_name("project"),
            auth_url=access.auth_url,
            region=access.region,
            endpoint_type=access.interface,
            cacert_file=access.ca or None,
            application_credential_id=credential_id,
            application_credential_secret=secret,
            cloud="",
            insecure=False,
            swauth=False,
            allow_reauth=True,
            delayed_auth=True,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[self.record], ignore_changes=ignored),
        )
