"""Reads the values that a tenant's `{$secret: NAME}` references stand for."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tenantry.clients import secrets, sops
from tenantry.fleet.encoded_secrets import without_values
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.plan import secret_uses
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.secrets import Grant
from tenantry.fleet.tenant import Tenant


def values_of(tenant: Tenant[Any]) -> dict[str, str]:
    """Returns each secret that the tenant uses, by name. A pull request's tenant gets none."""
    values, errors = read(tenant)
    if errors:
        raise errors[0]
    return values


def read(tenant: Tenant[Any]) -> tuple[dict[str, str], list[TenantryError]]:
    """Returns those of the tenant's secrets that can be read, and why the others cannot."""
    if tenant.is_unreviewed:
        return {}, []
    values: dict[str, str] = {}
    errors: list[TenantryError] = []
    for name, grant in secret_uses.granted(tenant).items():
        try:
            values[name] = _value_of(name, grant)
        except InputError as error:
            errors.append(error)
    try:
        values |= _own(tenant)
    except TenantryError as error:
        errors.append(error)
    return values, errors


def readable_grants(fleet: FleetFile) -> dict[str, str]:
    """Returns each granted secret that can be read, by name. The run that needs another says so."""
    values = {}
    for name, grant in fleet.secrets.items():
        with suppress(InputError):
            values[name] = _value_of(name, grant)
    return values


def _value_of(name: str, grant: Grant) -> str:
    """Reads a granted secret. One line has no line break, and several end with one, as a key in PEM must."""
    value = secrets.resolve(grant, f"the secret {name}").replace("\r\n", "\n")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InputError(f"Cannot read the secret {name} from {grant}: it is not text.") from None
    return f"{value}\n" if "\n" in value else value


def concealer(values: Mapping[str, str]) -> Callable[[str], str]:
    """Returns a function that takes a tenant's secrets out of a text.

    It is for this tenant's messages only, since the tenant chooses the values.
    """
    return partial(without_values, tuple(values.values()))


def concealer_of(tenant: Tenant[Any]) -> Callable[[str], str]:
    """Returns a concealer for those of the tenant's secrets that can be read."""
    values, _ = read(tenant)
    return concealer(values)


def _own(tenant: Tenant[Any]) -> dict[str, str]:
    document, settings = tenant.secrets_document, tenant.fleet.sops
    if not (document and settings and (names := secret_uses.own(tenant))):
        return {}
    opened = sops.decrypt(document, tenant.name, secrets.resolve(settings.age_key, "the age key for SOPS"))
    return {name: opened[name] for name in names}
