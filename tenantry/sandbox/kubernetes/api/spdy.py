"""The server's side of SPDY/3.1, as far as Kubernetes uses it. API servers speak it for kubectl."""

import asyncio
import struct
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from tenantry.sandbox.kubernetes.api.requests import RefusalError, Request

_CONTROL, _FIN = 0x80030000, 1
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING, _GOAWAY = 1, 2, 3, 6, 7

# The protocol fixes this dictionary for compressed headers.
_WORDS = """options head post put delete trace accept accept-charset accept-encoding accept-language
accept-ranges age allow authorization cache-control connection content-base content-encoding content-language
content-length content-location content-md5 content-range content-type date etag expect expires from host
if-match if-modified-since if-none-match if-range if-unmodified-since last-modified location max-forwards
pragma proxy-authenticate proxy-authorization range referer retry-after server te trailer transfer-encoding
upgrade user-agent vary via warning www-authenticate method get status 200_OK version HTTP/1.1 url public
set-cookie keep-alive origin"""
_PHRASES = (
    "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    "203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized"
    "403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    "Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    "chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,"
    "text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)
_DICTIONARY = (
    b"".join(struct.pack("!I", len(word)) + word.replace("_", " ").encode() for word in _WORDS.split())
    + _PHRASES.encode()
)


@dataclass(frozen=True)
class Stream:
    id: int
    headers: dict[str, str]
    request: Request
    incoming: asyncio.StreamReader = field(default_factory=asyncio.StreamReader)

    async def send(self, data: bytes) -> None:
        await self.request.send(_frame(self.id, data))

    async def close(self) -> None:
        await self.request.send(_frame(self.id, b"", _FIN))


def accept(request: Request, protocol: str) -> AsyncIterator[Stream]:
    """Accepts the upgrade, or raises RefusalError. Iterating yields new streams, and feeds the others."""
    if "SPDY/3.1" not in request.header("upgrade"):
        raise RefusalError(HTTPStatus.BAD_REQUEST, "Upgrade request required")
    if protocol not in request.header("x-stream-protocol-version"):
        raise RefusalError(HTTPStatus.FORBIDDEN, f"unable to negotiate protocol: server accepts [{protocol}]")
    headers = "Connection: Upgrade", "Upgrade: SPDY/3.1", f"X-Stream-Protocol-Version: {protocol}"
    request.begin_reply(HTTPStatus.SWITCHING_PROTOCOLS, *headers)
    return _streams(request)


async def _streams(request: Request) -> AsyncIterator[Stream]:
    inflater, deflater = zlib.decompressobj(zdict=_DICTIONARY), zlib.compressobj(zdict=_DICTIONARY)
    reader, streams = request.connection[0], dict[int, Stream]()
    with suppress(asyncio.IncompleteReadError):
        while True:
            first, second = struct.unpack("!II", await reader.readexactly(8))
            body = await reader.readexactly(second & 0xFFFFFF)
            kind = first - _CONTROL if first >= _CONTROL else None
            number = first if kind is None else int.from_bytes(body[:4])
            if kind == _SYN_STREAM:
                streams[number] = Stream(number, _headers_in(inflater.decompress(body[10:])), request)
                no_headers = deflater.compress(bytes(4)) + deflater.flush(zlib.Z_SYNC_FLUSH)
                await request.send(_frame(_CONTROL | _SYN_REPLY, body[:4] + no_headers))
                yield streams[number]
            elif kind == _PING:
                await request.send(_frame(first, body))
            elif kind == _GOAWAY:
                return
            elif kind in (None, _RST_STREAM) and number in streams:
                streams[number].incoming.feed_data(b"" if kind else body)
                if kind or second >> 24 & _FIN:
                    streams.pop(number).incoming.feed_eof()


def _frame(first: int, body: bytes, flags: int = 0) -> bytes:
    return struct.pack("!II", first, flags << 24 | len(body)) + body


def _headers_in(block: bytes) -> dict[str, str]:
    texts, rest = [], block[4:]
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        texts.append(rest[4:end].decode())
        rest = rest[end:]
    return dict(zip(texts[::2], texts[1::2], strict=True))
