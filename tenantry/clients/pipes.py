"""Joins code that writes a file to code that reads one, so that the whole is never stored."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

_DRAINED_BYTES = 2**20


@contextmanager
def output_of(write: Callable[[IO[bytes]], None]) -> Iterator[IO[bytes]]:
    """Yields what `write` writes, as a stream. `write` always runs to its end, and its error goes first.

    To the reader, a writer that has failed looks like a stream that is cut short.
    """
    reading, writing = os.pipe()

    def run() -> None:
        with os.fdopen(writing, "wb") as stream:
            write(stream)

    with ThreadPoolExecutor(1) as pool, os.fdopen(reading, "rb") as output:
        writer = pool.submit(run)
        try:
            yield output
        finally:
            while output.read(_DRAINED_BYTES):
                pass
            writer.result()
