"""Limits the size and the duration of a Kubernetes API's responses.

A tenant can put any server at its API's address, so a response could otherwise be endless.
"""

import time
from collections.abc import Iterator
from typing import Any

import httpx2
import lightkube

MAX_SECONDS = 30
MAX_BYTES = 64 * 2**20


class _LimitedStream(httpx2.SyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        size, deadline = 0, time.monotonic() + MAX_SECONDS
        for chunk in self._stream:
            size += len(chunk)
            if size > MAX_BYTES or time.monotonic() > deadline:
                raise httpx2.ReadError("its reply is too large or too slow")
            yield chunk

    def close(self) -> None:
        self._stream.close()


def http_client_of(client: lightkube.Client) -> httpx2.Client:
    """Returns the HTTP client inside a lightkube client.

    This is the one use of lightkube's private attributes.
    """
    http_client = client._client._client
    if not isinstance(http_client, httpx2.Client):
        raise TypeError("This version of lightkube is not supported: its HTTP client has moved.")
    return http_client


def apply_to(client: lightkube.Client) -> None:
    """Makes each response of this client fail once it is too large or too slow."""

    def limit(response: httpx2.Response) -> None:
        # A compressed body could expand to any size, so it is never decompressed.
        response.headers.pop("Content-Encoding", None)
        response.stream = _LimitedStream(response.stream)

    http_client = http_client_of(client)
    http_client.headers["Accept-Encoding"] = "identity"
    http_client.event_hooks = {"response": [limit]}
