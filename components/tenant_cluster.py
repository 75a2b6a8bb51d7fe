"""`TenantCluster`, the component that users put in their own Pulumi programs."""

import os
import shlex
from weakref import WeakKeyDictionary

import pulumi

from tenantry.clients.hosted.endpoint import with_hosted_address
from tenantry.clients.scaling.current import with_current_nodes
from tenantry.components import preflight
from tenantry.components.args import TenantClusterArgs
from tenantry.components.component import ChildComponent
from tenantry.components.inputs import tenant_from
from tenantry.components.planned_cluster import PlannedCluster
from tenantry.components.run_options import RunOptions
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.credentials import own_secrets
from tenantry.sites.plans import PlanContext, SitePlan

# The plans of each stack's clusters, by tenant. The site learns of one only when it is applied.
_PLANS: WeakKeyDictionary[pulumi.Resource, dict[str, SitePlan]] = WeakKeyDictionary()


class TenantCluster(PlannedCluster):
    """One tenant's isolated Talos cluster, with its cloud controller, CSI driver and add-ons.

    The constructor reads the site and plans the cluster, so a cluster that cannot be made is refused
    before any of it is declared. An update succeeds only once every Node is Ready.

    Pulumi's plugins take the site's credential from the environment, which keeps it out of the state.
    `tenantry env --site SITE` prints the exports.

    :ivar endpoint: The URL of the Kubernetes API.
    :ivar nodes: Every node, by its name in Kubernetes.
    :ivar kubeconfig: The admin's kubeconfig, as a secret. It resolves once the cluster is ready.
    :ivar talosconfig: The admin's talosconfig, as a secret.
    :ivar provider: A Kubernetes provider for the cluster.
    """

    def __init__(
        self, name: str, args: TenantClusterArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        """Plans the cluster and declares its resources.

        :param name: The tenant's name.
        :param args: The fleet that it belongs to, and what it consists of.
        :param opts: Pulumi's usual options for a component resource.
        :raises pulumi.RunError: If the arguments are wrong, or the site cannot take the cluster.
        """
        stack = pulumi.runtime.get_root_resource()
        siblings = _PLANS.setdefault(stack, {}) if stack else {}
        try:
            siblings[name] = plan = _plan(name, args, siblings)
            super().__init__(plan, RunOptions(ready_timeout=args.ready_timeout), opts)
        except TenantryError as error:
            # Pulumi shows this kind of error without a traceback.
            raise pulumi.RunError(str(error)) from None
        # Pulumi takes `depends_on=[cluster]` to mean its children, and only this one waits for readiness.
        _ = self.provider
        if args.spec is not None or not isinstance(args.fleet, str | os.PathLike):
            # Tells the runner that the files are not what this cluster was made from.
            ChildComponent("tenantry:index:InlineSettings", "settings", self).register_outputs({})


def _plan(name: str, args: TenantClusterArgs, siblings: dict[str, SitePlan]) -> SitePlan:
    if not isinstance(args, TenantClusterArgs):
        raise InputError(
            f"The arguments of {name} are of type {type(args).__name__}. Give TenantClusterArgs(...)."
        )
    if name in siblings:
        raise InputError(f"This stack declares tenant {name} twice. Give each TenantCluster its own name.")
    tenant = tenant_from(
        name, args, {other: plan.cluster.tenant.document for other, plan in siblings.items()}
    )
    tenant = with_current_nodes(tenant, pulumi.log.warn)
    snapshot = preflight.observe(tenant, _environment_remedy(args, tenant))
    neighbours = [plan for plan in siblings.values() if plan.cluster.tenant.spec.site == tenant.spec.site]
    return with_hosted_address(kind_of(tenant.site).plan(tenant, snapshot, PlanContext(neighbours)))


def _environment_remedy(args: TenantClusterArgs, tenant: Tenant[SiteSettings]) -> str:
    if isinstance(args.fleet, str | os.PathLike):
        fleet, own = shlex.quote(os.fspath(args.fleet)), own_secrets(tenant)
        # `tenantry env` cannot know a tenant that only a program declares.
        variables = kind_of(tenant.site).tenant_credentials(tenant).environment
        further = "".join(
            f", and then set {name} from {value}" for name, value in variables.items() if value in own
        )
        return f'Run: eval "$(tenantry env --fleet {fleet} --site {tenant.spec.site})"{further}'
    return "Set each of those variables as the site's settings have it, and unset the others."
