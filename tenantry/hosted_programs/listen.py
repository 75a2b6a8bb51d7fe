"""Accepts connections and closes them, as a target for `check-isolation`."""

import select
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress

import click


@click.command()
@click.option("--address", required=True)
@click.option("--port", "ports", type=click.IntRange(1, 65535), multiple=True, required=True)
def main(address: str, ports: Sequence[int]) -> None:
    """Listens on each port, in the order given, until it is stopped."""
    # A container's first process ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        listeners = [socket.create_server((address, port)) for port in ports]
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {address}: {error.strerror}") from None
    while True:
        for listener in select.select(listeners, [], [])[0]:
            with suppress(ConnectionError):
                listener.accept()[0].close()
