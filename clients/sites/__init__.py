"""What each kind of site offers as the module clients.sites.KIND."""

from typing import Any, Protocol, cast

from fleet.sites import module_for
from fleet.tenant import Tenant


class SiteClient(Protocol):
    def observe(self, tenant: Tenant[Any]) -> Any:
        """One snapshot, for the site's `plan`. This only reads."""

    def holds(self, tenant: Tenant[Any]) -> bool:
        """Whether the tenant exists on the site."""

    def kept_volumes(self, tenant: Tenant[Any], *, delete: bool) -> list[str]:
        """The volumes that a destroyed tenant left behind."""


def client_for(tenant: Tenant[Any]) -> SiteClient:
    return cast(SiteClient, module_for("clients", tenant.site.kind))
