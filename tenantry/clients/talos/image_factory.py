"""Registers schematics with the Talos Image Factory, which serves only those that it has been told of."""

import requests

from tenantry.clients.connections import connection_failure, system_bundle
from tenantry.clients.request_log import trace
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.schematic import Schematic


def register(factory: str, schematic: Schematic) -> None:
    url = f"{factory}/schematics"
    try:
        response = requests.post(url, data=schematic.text, timeout=60, verify=str(system_bundle()))
        trace("factory", f"POST {url}", response.status_code)
        answer = response.json() if response.ok else {}
    except requests.JSONDecodeError:
        answer = {}
    except requests.RequestException as error:
        raise TenantryError(
            f"The Image Factory is needed for `extensions`, but {connection_failure(factory, error)}."
        ) from error
    if not isinstance(answer, dict) or answer.get("id") != schematic.id:
        raise TenantryError(
            f"{url} did not accept schematic {schematic.id} (HTTP {response.status_code}). "
            "Check `extensions` and the site's `imageFactory`."
        )
