"""Keeps the runner from deleting resources that it does not own.

The runner runs its own copy of the program, never the repository's. Pulumi deletes whatever a program does
not declare, so a resource that a user has added to their `__main__.py` would be lost.
"""

from collections.abc import Mapping

from tenantry.automation.engine.state.stored import StoredStack
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.sites import kind_declaring
from tenantry.sites.state import StoredResource

_STACK = "pulumi:pulumi:Stack"
_CLUSTER = "tenantry:index:TenantCluster"
_PROVIDERS = "pulumi:providers:"
_MOST_SHOWN = 20


class ForeignResourceError(TenantryError):
    code = "foreign-resource"


def require_only_own_resources(tenant: str, stored: StoredStack) -> None:
    """Refuses a stack that holds resources which Tenantry's program did not declare, and names them."""
    resources = {each.urn: each for each in (*(one.resource for one in stored.pending), *stored.resources)}
    foreign = sorted(
        f"{each.type} {each.name}" for each in resources.values() if not _is_own(each, tenant, resources)
    )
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


def _is_own(resource: StoredResource, tenant: str, resources: Mapping[str, StoredResource]) -> bool:
    parent = resources.get(resource.parent)
    if parent is None or parent.type == _STACK:
        # The engine adds the stack and the default providers by itself.
        is_default_provider = resource.type.startswith(_PROVIDERS) and resource.name.startswith("default")
        return (
            is_default_provider
            or resource.type == _STACK
            or (resource.type, resource.name) == (_CLUSTER, tenant)
        )
    # A user can make the cluster a parent, but has no hold of the components inside it.
    if parent.type == _CLUSTER and not _is_part_of_a_cluster(resource.type):
        return False
    return _is_own(parent, tenant, resources)


def _is_part_of_a_cluster(resource_type: str) -> bool:
    if kind := kind_declaring(resource_type):
        return kind.resource_types[resource_type].is_top_level
    return resource_type != _CLUSTER and resource_type.startswith(("tenantry:", _PROVIDERS))
