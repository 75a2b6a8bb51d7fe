"""What each kind of site offers as the module clients.sites.KIND."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from fleet.errors import FileError
from fleet.sites import module_for
from fleet.tenant import Tenant


@dataclass(frozen=True)
class Record:
    """What a site knows of a tenant that is live on it."""

    ca: str
    volumes: Mapping[str, str] | None
    # Why a refresh or a destroy would forget a machine, or harm another's.
    doubts: Sequence[str]


class SiteClient(Protocol):
    def observe(self, tenant: Tenant[Any]) -> Any:
        """One snapshot, for the site's `plan`. This only reads."""

    def record(self, tenant: Tenant[Any]) -> Record | None:
        """None if the tenant is not on the site."""

    def kept_volumes(self, tenant: Tenant[Any], last: Record | None, *, delete: bool) -> list[str]:
        """The volumes that a destroyed tenant left behind."""


def client_for(tenant: Tenant[Any]) -> SiteClient:
    return cast(SiteClient, module_for("clients", tenant.site.kind))


def refuse_clashing_newcomer(tenant: Tenant[Any]) -> None:
    """A live tenant goes on, or anyone could stop it by copying its id."""
    if tenant.clashes and client_for(tenant).record(tenant) is None:
        raise FileError(tenant.clashes)
