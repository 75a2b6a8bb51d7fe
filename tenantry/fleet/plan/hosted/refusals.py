"""What is refused before a run writes anything, because of where the control plane is."""

from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan

_PLACES = {True: "a hosted control plane", False: "control-plane machines"}


def refused_switch(tenant: str = "TENANT", *, was_hosted: bool) -> TenantryError:
    return TenantryError(
        f"The tenant was made with {_PLACES[was_hosted]}, and cannot change to {_PLACES[not was_hosted]} in "
        f"place, so nothing was changed. Set `controlPlane.hosted` back to {str(was_hosted).lower()}. To "
        f"move it by a backup, then run `tenantry backup {tenant}` and `tenantry destroy {tenant}`, make the "
        f"edit again, and run `tenantry restore {tenant}`."
    )


def refuse_switch_on_site(plan: ClusterPlan) -> None:
    """Raises if the site shows the other kind of control plane than the tenant's file asks for."""
    tenant = plan.tenant
    has_machines = any(each.machine.is_control_plane for each in plan.leaving)
    was_hosted = False if has_machines else plan.recorded_as_hosted
    if was_hosted not in (None, tenant.is_hosted):
        raise refused_switch(tenant.name, was_hosted=not tenant.is_hosted)


def refuse_other_address(plan: ClusterPlan) -> None:
    """Raises if fleet.yaml asks for another address than a hosted control plane has been given."""
    tenant = plan.tenant
    asked = tenant.hosting.addresses.get(tenant.name) if tenant.is_hosted else None
    if asked and plan.api_address not in (UNALLOCATED, asked):
        raise TenantryError(
            f"{tenant.name} has the address {plan.api_address} for life, since its workers and kubeconfigs "
            f"hold it, so nothing was changed. Set `management.hosting.addresses.{tenant.name}` to that, or "
            f"remove it. To move to {asked}, back the tenant up, destroy it and restore it."
        )


def refused_rotation(tenant: str) -> InputError:
    return InputError(
        f"The CAs of {tenant} cannot be replaced, since its control plane is hosted, so nothing was changed. "
        "To shut out a certificate that has leaked, move the workloads to a new tenant."
    )
