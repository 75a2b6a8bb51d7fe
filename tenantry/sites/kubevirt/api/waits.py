"""Waits for what the host cluster gives some time after an object is made."""

from collections.abc import Mapping
from ipaddress import IPv4Address

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.sites.kubevirt.api.client import HostCluster
from tenantry.sites.kubevirt.plan import boundary, objects
from tenantry.sites.kubevirt.plan.objects import namespace_of
from tenantry.sites.kubevirt.plan.snapshot import service_address

# Just after KubeVirt was installed, its kinds are counted only at the next full pass, every five minutes.
_QUOTA_SECONDS = 400


def await_quota(api: HostCluster, tenant: str, progress: Progress) -> None:
    """Until the quota's controller has counted, the API refuses objects, or goes by the former figures."""

    def problems() -> list[str]:
        quota = api.find(objects.QUOTA.named(boundary.QUOTA_NAME, namespace_of(tenant)))
        if quota is None:
            raise TenantryError(f"The quota of {tenant} is gone. Run: tenantry up {tenant} --refresh")
        hard, status = quota["spec"]["hard"], quota.get("status", {})
        is_counted = status.get("hard") == hard and hard.keys() <= status.get("used", {}).keys()
        return [] if is_counted else ["the quota is not counted yet: see the host's controller manager"]

    api.wait("The quota did not take effect", problems, progress, _QUOTA_SECONDS)


def await_addresses(
    api: HostCluster, tenant: str, needed: Mapping[str, IPv4Address | None], seconds: int, progress: Progress
) -> dict[str, str]:
    """Returns the address of each node's Service. `needed` has the one that each must have, if any."""
    found: dict[str, str] = {}

    def problems() -> list[str]:
        services = {objects.name_in(each): each for each in api.listed(objects.SERVICE, namespace_of(tenant))}
        for node in needed:
            if node not in services:
                raise TenantryError(f"The Service of {node} is gone. Run: tenantry up {tenant} --refresh")
            if address := service_address(services[node]):
                found[node] = str(address)
                if needed[node] not in (None, address):
                    raise TenantryError(
                        f"The Service of {node} got {address}, but the node's certificate covers only "
                        f"{needed[node]}. Add {node} to `retired` to replace it."
                    )
        return [
            f"the Service of {node} has no IPv4 address: check that the host cluster has a load balancer "
            "with addresses left, and the site's `talosService`"
            for node in needed
            if node not in found
        ]

    api.wait("These nodes got no address", problems, progress, seconds)
    return found
