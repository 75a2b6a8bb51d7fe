"""The little of HTTP/2 that a client needs which only sends GETs. It does no I/O.

The library h2 would keep 20 kB for each connection, and double the cost of a probe. So this uses its two
parts, hyperframe and hpack, and asks the server for what leaves no state to keep: no table of headers, no
pushes, and windows that a connection never uses up. TCP still holds a server back.
"""

from collections.abc import Iterator
from typing import NamedTuple

import hpack
from hyperframe import frame as frames
from hyperframe.exceptions import HyperframeError

from tenantry.clients.kubernetes.watching.errors import BusyError, InterruptedWatchError, UnwatchableError

_HEADER_BYTES, _MAX_FRAME_BYTES, _MAX_BLOCK_BYTES = 9, 2**14, 2**10
_FIRST_WINDOW, _LARGEST_WINDOW = 2**16 - 1, 2**31 - 1
_SETTINGS = {
    frames.SettingsFrame.HEADER_TABLE_SIZE: 0,
    frames.SettingsFrame.ENABLE_PUSH: 0,
    frames.SettingsFrame.INITIAL_WINDOW_SIZE: _LARGEST_WINDOW,
}
_GREETING = (
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    + frames.SettingsFrame(settings=_SETTINGS).serialize()
    + frames.WindowUpdateFrame(0, _LARGEST_WINDOW - _FIRST_WINDOW).serialize()
)
# In HPACK, these say "the table is empty" and ":status: 200".
_EMPTY_TABLE, _STATUS_200 = b"\x20", b"\x88"


class Part(NamedTuple):
    """A part of a reply. One with a status comes first."""

    stream: int
    status: int
    data: bytes
    is_last: bool


class Http2Client:
    __slots__ = ("_authority", "_incoming", "_next_stream", "_outgoing", "frames_received")

    def __init__(self, authority: str) -> None:
        self._authority, self._next_stream = authority, 1
        self._incoming, self._outgoing = b"", _GREETING
        self.frames_received = 0

    def get(self, path: str) -> int:
        """Queues a request for JSON, and returns its stream."""
        stream, self._next_stream = self._next_stream, self._next_stream + 2
        block = _request_block(self._authority, path)
        self._outgoing += frames.HeadersFrame(stream, block, flags=["END_HEADERS", "END_STREAM"]).serialize()
        return stream

    def outgoing(self) -> bytes:
        data, self._outgoing = self._outgoing, b""
        return data

    def receive(self, data: bytes) -> Iterator[Part]:
        """Yields the parts one by one, so that the caller can stop at one that is out of place."""
        rest = memoryview(self._incoming + data)
        try:
            while len(rest) >= _HEADER_BYTES:
                frame, length = frames.Frame.parse_frame_header(rest[:_HEADER_BYTES])
                if length > _MAX_FRAME_BYTES:
                    raise ValueError(length)
                if len(rest) < (end := _HEADER_BYTES + length):
                    break
                frame.parse_body(rest[_HEADER_BYTES:end])
                rest, self.frames_received = rest[end:], self.frames_received + 1
                if part := self._take(frame):
                    yield part
        except (HyperframeError, hpack.HPACKError, ValueError, KeyError):
            raise UnwatchableError("it does not speak HTTP/2 as an API server does") from None
        self._incoming = bytes(rest)

    def _take(self, frame: frames.Frame) -> Part | None:
        if isinstance(frame, frames.DataFrame):
            return Part(frame.stream_id, 0, frame.data, "END_STREAM" in frame.flags)
        if isinstance(frame, frames.HeadersFrame):
            return Part(frame.stream_id, _status_in(frame.data), b"", "END_STREAM" in frame.flags)
        if isinstance(frame, frames.GoAwayFrame) and frame.error_code == 0:
            raise BusyError("it closed the connection")
        if isinstance(frame, frames.RstStreamFrame | frames.GoAwayFrame):
            raise InterruptedWatchError("it closed the connection")
        if isinstance(frame, frames.SettingsFrame) and "ACK" not in frame.flags:
            self._outgoing += frames.SettingsFrame(flags=["ACK"]).serialize()
        elif isinstance(frame, frames.PingFrame) and "ACK" not in frame.flags:
            self._outgoing += frames.PingFrame(0, frame.opaque_data, flags=["ACK"]).serialize()
        return None


def _request_block(authority: str, path: str) -> bytes:
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    headers = [
        (":method", "GET"),
        (":scheme", "https"),
        (":authority", authority),
        (":path", path),
        ("accept", "application/json"),
        ("user-agent", "tenantry"),
    ]
    return encoder.encode(headers, huffman=False)


def _status_in(block: bytes) -> int:
    """The status is the first header. Decoding the others takes longer than all the rest of a probe."""
    if block.lstrip(_EMPTY_TABLE).startswith(_STATUS_200):
        return 200
    if len(block) > _MAX_BLOCK_BYTES:
        raise ValueError(len(block))
    return int(dict(hpack.Decoder().decode(block, raw=True))[b":status"])
