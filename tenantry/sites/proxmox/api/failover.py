"""Chooses which of a site's endpoints a session talks to.

A host that is cut off from the quorum still answers, but from a stale copy of the cluster's files. So that an
endpoint answers is not enough: it is asked how it stands, and asked again while the session lasts.
"""

import threading
import time
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from tenantry.fleet.errors import bullet_list
from tenantry.sites.proxmox.api.errors import ProxmoxError

_TRUSTED_SECONDS = 10

# By a site's endpoints, the one that was last seen to be quorate. It spares a new session the dead ones.
_last_quorate: dict[frozenset[str], str] = {}


class Standing(IntEnum):
    """How far an endpoint's answers can be trusted. Lower is better."""

    QUORATE = 0
    # The login may not read the cluster's status.
    UNKNOWN = 1
    NO_QUORUM = 2
    # Beside members of a cluster, this is a host that has left it or was installed anew.
    STANDALONE = 3


def standing_in(status: list[dict[str, Any]]) -> Standing:
    """Judges a host by its answer to GET /cluster/status."""
    cluster = next((row for row in status if row["type"] == "cluster"), None)
    if cluster is None:
        return Standing.STANDALONE
    return Standing.QUORATE if cluster.get("quorate") else Standing.NO_QUORUM


class Failover:
    def __init__(
        self, endpoints: Sequence[str], ask: Callable[[str], Standing], preferred: str | None
    ) -> None:
        """`ask` returns an endpoint's standing, or raises ProxmoxError. `preferred` is asked first."""
        self._endpoints, self._ask = endpoints, ask
        self._lock = threading.Lock()
        self._chosen = preferred
        self._trusted_until = 0.0
        self._failure: ProxmoxError | None = None

    def endpoint(self) -> str:
        """Returns the best endpoint, or raises if none answers. A site's only endpoint is never asked."""
        if len(self._endpoints) == 1:
            return self._endpoints[0]
        earlier_failure = self._failure
        with self._lock:
            # Threads that waited for a search share its failure, rather than each repeating it.
            if self._failure and self._failure is not earlier_failure:
                raise self._failure
            if self._chosen is None or time.monotonic() >= self._trusted_until:
                self._chosen = self._choose()
                self._trusted_until = time.monotonic() + _TRUSTED_SECONDS
            return self._chosen

    def distrust(self, endpoint: str) -> None:
        """Has the next request choose again, unless another thread has moved on already."""
        with self._lock:
            if endpoint == self._chosen:
                self._trusted_until = 0

    def _choose(self) -> str:
        standings: dict[str, Standing] = {}
        errors: list[ProxmoxError] = []
        for endpoint in self._candidates():
            try:
                standings[endpoint] = self._ask(endpoint)
            except ProxmoxError as error:
                errors.append(error)
                continue
            if standings[endpoint] is Standing.QUORATE:
                _last_quorate[frozenset(self._endpoints)] = endpoint
            if standings[endpoint] <= Standing.UNKNOWN:
                return endpoint
        if standings:
            return min(standings, key=standings.__getitem__)
        # What a host answered says more than another's silence.
        telling = next((error for error in errors if error.status), errors[0])
        message = bullet_list(
            "None of the site's endpoints can be used.", (error.problem for error in errors)
        )
        self._failure = ProxmoxError(message, code=telling.code, transient=all(e.transient for e in errors))
        raise self._failure

    def _candidates(self) -> list[str]:
        likely = self._chosen, _last_quorate.get(frozenset(self._endpoints))
        return list(dict.fromkeys(filter(None, [*likely, *self._endpoints])))
