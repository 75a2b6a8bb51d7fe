"""A tenant can put any server at its API's address. A reply must not be endless, in time or in size."""

import time
from collections.abc import Iterator
from typing import Any

import httpx2

MOST_SECONDS = 30
MOST_BYTES = 64 * 2**20


class _Bounded(httpx2.SyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        size, deadline = 0, time.monotonic() + MOST_SECONDS
        for chunk in self._stream:
            size += len(chunk)
            if size > MOST_BYTES or time.monotonic() > deadline:
                raise httpx2.ReadError("its reply is too large or too slow")
            yield chunk

    def close(self) -> None:
        self._stream.close()


def replies_of(client: httpx2.Client) -> None:
    def bound(response: httpx2.Response) -> None:
        # What is compressed could expand to any size.
        response.headers.pop("Content-Encoding", None)
        response.stream = _Bounded(response.stream)

    client.headers["Accept-Encoding"] = "identity"
    client.event_hooks = {"response": [bound]}
