"""Keeps the runner from deleting resources that it does not own.

The runner runs its own copy of the program, never the repository's. Pulumi deletes whatever a program does
not declare, so a resource that a user has added to their `__main__.py` would be lost.
"""

import re
from collections.abc import Mapping

from tenantry.automation.engine.state.stored import StoredStack
from tenantry.components.type_tokens import ADD_ONS, HOSTED
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.sites import kind_declaring, kind_names
from tenantry.sites.plans import SitePlan
from tenantry.sites.state import StoredResource, refuse_outdated_state

_STACK = "pulumi:pulumi:Stack"
_CLUSTER = "tenantry:index:TenantCluster"
_INLINE_SETTINGS = "tenantry:index:InlineSettings"
_DEFAULT_PROVIDER = re.compile(r"pulumi:providers:\S+ default(_\d.*)?")
# Patterns for what the program declares right under the cluster's component on every kind of site.
_CLUSTER_PARTS = (
    "pulumi:providers:kubernetes cluster",
    f"{ADD_ONS} add-ons",
    "tenantry:index:Autoscaler autoscaler",
    "tenantry:index:DnsNames dns",
    f"{HOSTED} hosted",
    "tenantry:index:Listeners listeners",
    "tenantry:index:ManagementGuard hosting",
    "tenantry:index:ManagementNamespace management",
    "tenantry:index:TalosCluster talos",
    "tenantry:talos:Schematic (extensions|static-extensions|pool-.+)",
    "tenantry:talos:SecretValues secret-values",
    "tenantry:talos:Secrets secrets",
    "tenantry:talos:Serial serial",
    "tenantry:talos:Software software",
)
_MOST_SHOWN = 20


class ForeignResourceError(TenantryError):
    code = "foreign-resource"


def require_only_own_resources(tenant: str, stored: StoredStack) -> None:
    """Refuses a stack that holds resources which Tenantry's program did not declare, and names them."""
    if any(each.type == _INLINE_SETTINGS for each in stored.resources):
        raise ForeignResourceError(
            f"Stack {tenant} was applied by a program that gives TenantCluster its settings itself, so "
            "nothing was changed. `tenantry` would apply the files in their place. Use plain `pulumi up` or "
            "`pulumi destroy` for this stack, or move the settings to the files and run `pulumi up` once."
        )
    resources = {each.urn: each for each in (*(one.resource for one in stored.pending), *stored.resources)}
    foreign = sorted(_describe(each) for each in resources.values() if not _is_own(each, tenant, resources))
    if not foreign:
        return
    if len(foreign) > _MOST_SHOWN:
        foreign[_MOST_SHOWN:] = [f"and {len(foreign) - _MOST_SHOWN} more"]
    heading = (
        f"Stack {tenant} has resources that are not Tenantry's, so nothing was changed. `tenantry` runs no "
        "code from your repository, and would delete them. Use plain `pulumi up` or `pulumi destroy` for "
        "this stack, or move these to a stack of their own:"
    )
    raise ForeignResourceError(bullet_list(heading, foreign))


def require_current_state(tenant: str, stored: StoredStack, plan: SitePlan | None) -> None:
    """Refuses an outdated state. So does the program, but the runner's own steps come before it.

    A state that has no record of the site is left to the program, which tells a lost one from a new one.
    """
    if plan and stored.on_site.record and plan.cluster.recorded_ca == stored.ca:
        refuse_outdated_state(tenant, stored.serial, plan.cluster.recorded_serial)


def _describe(resource: StoredResource) -> str:
    return f"{resource.type} {resource.name}"


def _is_own(resource: StoredResource, tenant: str, resources: Mapping[str, StoredResource]) -> bool:
    parent = resources.get(resource.parent)
    if parent is None or parent.type == _STACK:
        # The engine adds the stack and the default providers by itself.
        is_the_engines = resource.type == _STACK or _DEFAULT_PROVIDER.fullmatch(_describe(resource))
        return bool(is_the_engines) or _describe(resource) == f"{_CLUSTER} {tenant}"
    # A user has hold of the cluster and of its provider, but not of the components inside it. The program
    # makes only components parents.
    if parent.is_custom or (parent.type == _CLUSTER and not _is_part_of_a_cluster(resource)):
        return False
    return _is_own(parent, tenant, resources)


def _is_part_of_a_cluster(resource: StoredResource) -> bool:
    if kind := kind_declaring(resource.type):
        names = kind.resource_types[resource.type].top_level_names
        return bool(names and re.fullmatch(names, resource.name))
    of_a_kind = (f"tenantry:{name}:.+" for name in kind_names())
    return any(re.fullmatch(each, _describe(resource)) for each in (*_CLUSTER_PARTS, *of_a_kind))
