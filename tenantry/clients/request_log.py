"""Logs each request to a site, a cluster, Git or a forge, for `--verbose`.

It is switched on by an environment variable, so that the program and the provider inherit the setting.
"""

import logging
import os
import sys

VARIABLE = "TENANTRY_VERBOSE"


class StderrHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to whatever `sys.stderr` is at the time, since the progress display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


_logger = logging.getLogger("tenantry.requests")
_logger.setLevel(logging.DEBUG)
_logger.addFilter(lambda _: bool(os.environ.get(VARIABLE)))
_logger.addHandler(StderrHandler())
_logger.propagate = False


def enable() -> None:
    """Switches the log on, in this process and in those that it starts."""
    os.environ[VARIABLE] = "1"


def trace(service: str, request: str, outcome: object) -> None:
    """Logs one request. Callers pass a method and an address, never headers, parameters or bodies."""
    _logger.debug("[%s] %s -> %s", service, request, outcome)
