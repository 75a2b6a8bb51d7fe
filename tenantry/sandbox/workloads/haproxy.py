"""HAProxy as a TCP proxy that adds TLS. It knows one `listen` section, and only the keywords in use.

The original checks its servers on a timer. This checks them at each connection, and so has no lag.
"""

import asyncio
import re
import shlex
import ssl
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass

from cryptography import x509
from yarl import URL

from tenantry.sandbox import background
from tenantry.sandbox.certificates import client_context
from tenantry.sandbox.kubernetes.containers import Container, ExitError

_KEYWORDS = {
    *("global", "maxconn", "nbthread", "max-spread-checks", "resolvers", "parse-resolv-conf", "listen"),
    *("bind", "mode", "balance", "retries", "option", "timeout", "http-check", "default-server", "server"),
}
_SERVER_FLAGS = {"ssl", "check", "backup"}
_SERVER_OPTIONS = {
    *("verify", "ca-file", "verifyhost", "sni", "check-sni", "init-addr", "resolvers", "resolve-prefer"),
    *("inter", "fastinter", "downinter", "fall", "rise", "observe", "error-limit", "on-error"),
}
_CHECK_SECONDS = 10

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class _Server:
    name: str
    url: URL
    options: dict[str, str]


async def main(container: Container) -> None:
    if len(container.arguments) != 2 or container.arguments[0] != "-f":
        raise ExitError("Usage : haproxy [-f <cfgfile|cfgdir>]*")
    proxy = _Proxy(container, container.read(container.arguments[1]))
    # Every pod has a loopback of its own, which here is a port of its own.
    with closing(await asyncio.start_server(proxy.accept, "127.0.0.1", 0)) as listener:
        container.shared.loopback[proxy.port] = listener.sockets[0].getsockname()[1]
        try:
            await background.forever()
        finally:
            del container.shared.loopback[proxy.port]


class _Proxy:
    def __init__(self, container: Container, config: str) -> None:
        lines: dict[str, list[list[str]]] = defaultdict(list)
        for keyword, *words in filter(None, map(shlex.split, config.splitlines())):
            if keyword not in _KEYWORDS:
                raise ExitError(f"[ALERT] config : unknown keyword '{keyword}'")
            lines[keyword].append(words)
        defaults = [word for words in lines["default-server"] for word in words]
        self._container = container
        self.port = int(lines["bind"][0][0].rpartition(":")[2])
        self._servers = [
            _Server(name, URL(f"https://{address}"), _options([*defaults, *words]))
            for name, address, *words in lines["server"]
        ]
        checks = {action: words for action, *words in lines["http-check"]}
        _, method, _, uri, _, header, value = checks["send"]
        self._request = f"{method} {uri} HTTP/1.0\r\n{header}: {value}\r\n\r\n".encode()
        self._expected = re.compile(checks["expect"][1].encode())
        self._down: set[str] = set()

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._servers.append(self._servers.pop(0))  # round robin
        with closing(writer):
            for server in sorted(self._servers, key=lambda each: "backup" in each.options):
                if "check" not in server.options or await self._passes_check(server):
                    with suppress(OSError):
                        await _relay((reader, writer), await self._connect(server))
                        return

    async def _passes_check(self, server: _Server) -> bool:
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                reader, writer = await self._connect(server)
                with closing(writer):
                    writer.write(self._request)
                    reply = await reader.read()
            problem = "" if self._expected.search(reply) else "Layer7 invalid response"
        except OSError as error:
            problem = f"{'Layer6' if isinstance(error, ssl.SSLError) else 'Layer4'} connection problem"
        if problem and server.name not in self._down:
            self._container.log(f"[WARNING] Server proxmox/{server.name} is DOWN, reason: {problem}")
        (self._down.add if problem else self._down.discard)(server.name)
        return not problem

    async def _connect(self, server: _Server) -> Streams:
        options = server.options
        verifies = options.get("verify") != "none"
        has_own_ca = verifies and options["ca-file"] != "@system-ca"
        tls = client_context(self._container.read(options["ca-file"]) if has_own_ca else "")
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE
        address = await self._container.route_to(server.url)
        reader, writer = await asyncio.open_connection(
            address, server.url.port, ssl=tls if "ssl" in options else None
        )
        if verifies and "verifyhost" in options and options["verifyhost"] not in _names(writer):
            writer.close()
            raise ssl.SSLError("Server presented an SSL certificate different from the configured one")
        return reader, writer


def _options(words: list[str]) -> dict[str, str]:
    found, remaining = {}, iter(words)
    for word in remaining:
        if word not in _SERVER_FLAGS | _SERVER_OPTIONS:
            raise ExitError(f"[ALERT] config : 'server' unknown keyword '{word}'")
        found[word] = next(remaining) if word in _SERVER_OPTIONS else ""
    return found


def _names(writer: asyncio.StreamWriter) -> list[str | bytes]:
    """Returns the names in the peer's certificate. The original does not look at its addresses."""
    peer = x509.load_der_x509_certificate(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
    alternatives = peer.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    common = peer.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return [*alternatives.get_values_for_type(x509.DNSName), *(each.value for each in common)]


async def _relay(one: Streams, other: Streams) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
                await writer.drain()

    await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))
