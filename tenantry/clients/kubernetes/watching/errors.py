"""The ways in which a watch ends, by what they say of the cluster."""

from contextlib import suppress

from tenantry.clients.kubernetes.objects import one_line
from tenantry.clients.kubernetes.watching.messages import decode_item


class InterruptedWatchError(Exception):
    """The server ended the watch or fell silent. That says nothing yet: another connection may work."""


class BusyError(InterruptedWatchError):
    """The server asks to be tried later, or elsewhere. However often it does, it may be healthy."""


class RefusedError(Exception):
    """The API answered a read with an error, as it would any client's."""

    def __init__(self, action: str, status: int, body: bytes) -> None:
        message = f"HTTP status {status}"
        with suppress(ValueError, RecursionError):
            message = one_line(decode_item(body).get("message", "")) or message
        self.status = status
        super().__init__(f"refused to {action}: {message}")


class UnwatchableError(Exception):
    """The cluster cannot be watched, or not at a fair cost. It may be healthy, so it has to be polled."""
