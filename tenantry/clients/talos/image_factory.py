"""Calls the Talos Image Factory. It serves only registered schematics, and builds an image on demand."""

import time

import requests

from tenantry.clients.connections import connection_failure, system_bundle
from tenantry.clients.request_log import trace
from tenantry.clients.waiting import Progress, wait_until
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.schematic import PUBLIC_FACTORY, Schematic

# The factory gives up on a build after as long.
BUILD_SECONDS = 1200
_CONNECT_SECONDS = 5
_READ_SECONDS = 180


def register(factory: str, schematic: Schematic, timeout: float = 60) -> None:
    url = f"{factory}/schematics"
    try:
        response = requests.post(url, data=schematic.text, timeout=timeout, verify=str(system_bundle()))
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


def register_empty(factory: str, progress: Progress) -> None:
    """Registers the schematic without extensions, which only the public factory has from the start.

    A failure stops nothing, since the factory may have it already and be closed to all but the site.
    """
    if factory == PUBLIC_FACTORY:
        return
    try:
        register(factory, Schematic.for_extensions(()), _CONNECT_SECONDS)
    except TenantryError:
        progress(f"the empty schematic could not be registered with {factory} from this machine")


def build(image_url: str, progress: Progress) -> bool:
    """Waits until the factory has built an image. Returns False if this machine cannot get it from there."""
    is_ready: bool | None = None

    def building() -> list[str]:
        nonlocal is_ready
        is_ready = _is_served(image_url)
        return [f"the Image Factory is building the image: {image_url}"] if is_ready is None else []

    heading = "The Image Factory did not build the image in time."
    wait_until(building, time.time() + BUILD_SECONDS, heading, progress)
    return bool(is_ready)


def _is_served(image_url: str) -> bool | None:
    """Asks for an image. Returns None if the factory is still building it, which outlasts a time-out."""
    started = time.monotonic()
    try:
        response = requests.head(
            image_url,
            timeout=(_CONNECT_SECONDS, _READ_SECONDS),
            verify=str(system_bundle()),
            allow_redirects=True,
        )
    except requests.RequestException as error:
        trace("factory", f"HEAD {image_url}", "failed")
        # A TLS handshake that gets no answer is a ReadTimeout too, but an early one.
        has_waited = time.monotonic() - started >= _READ_SECONDS
        return None if isinstance(error, requests.ReadTimeout) and has_waited else False
    trace("factory", f"HEAD {image_url}", response.status_code)
    return response.ok
