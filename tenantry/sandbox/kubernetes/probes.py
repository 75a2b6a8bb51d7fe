"""Probes. Those of a real container are really made, from inside its pod."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing

from grpclib import GRPCError
from grpclib.client import Channel
from grpclib.exceptions import StreamTerminatedError
from grpclib.health.v1 import health_grpc, health_pb2

from tenantry.sandbox import relay
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.containers import Container
from tenantry.sandbox.network.interfaces import PodInterface
from tenantry.sandbox.network.policy import port_number

# Takes a probe, and returns why it failed, or "".
Attempt = Callable[[Json], Awaitable[str]]

# A busy machine must not fail a probe.
_SHORTEST_TIMEOUT_SECONDS = 10
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE


async def verdicts(probe: Json, attempt: Attempt, started: float) -> AsyncIterator[str]:
    """Yields "" whenever enough attempts in a row have succeeded, and the reason when enough have failed."""
    await asyncio.sleep(started + probe.get("initialDelaySeconds", 0) - time.monotonic())
    last, run = None, 0
    while True:
        due = time.monotonic() + probe["periodSeconds"]
        try:
            async with asyncio.timeout(max(probe["timeoutSeconds"], _SHORTEST_TIMEOUT_SECONDS)):
                failure = await attempt(probe)
        except (OSError, GRPCError, StreamTerminatedError) as error:
            failure = str(error) or "context deadline exceeded"
        last, run = bool(failure), run + 1 if bool(failure) == last else 1
        if run >= probe["failureThreshold" if failure else "successThreshold"]:
            yield failure
        await asyncio.sleep(due - time.monotonic())


def simulated(container: Container, probe: Json) -> str:
    """An HTTP probe asks whether the simulated program serves its port. Any other succeeds."""
    request = probe.get("httpGet")
    port = request and port_number(request["port"], [container.spec])
    return (
        "connection refused" if request and container.shared.ports.get(port or 0) != request["scheme"] else ""
    )


async def over_network(container: Container, probe: Json) -> str:
    """Makes a TCP, HTTP or gRPC probe, or an HTTP hook. No NetworkPolicy applies to a kubelet."""
    kind = next(each for each in ("httpGet", "tcpSocket", "grpc") if each in probe)
    settings, interface = probe[kind], container.shared.interface
    if (port := port_number(settings["port"], [container.spec])) is None:
        return f"the container has no port named {settings['port']}"
    if kind == "grpc":
        return await _check_health(interface, port, settings.get("service") or "")
    host = settings.get("host", "")
    if host.startswith("127.") and not interface.pod["spec"].get("hostNetwork"):
        return f"dial tcp {host}:{port}: connect: connection refused (that is the node's loopback)"
    connected = await interface.connect(port, address=host)
    if kind == "tcpSocket":
        connected.close()
        return ""
    tls = {"ssl": _UNVERIFIED, "server_hostname": ""} if settings["scheme"] == "HTTPS" else {}
    reader, writer = await asyncio.open_connection(sock=connected, **tls)  # type: ignore[arg-type]
    with closing(writer):
        headers = {"Host": f"{interface.ip}:{port}", "User-Agent": "kube-probe", "Connection": "close"}
        headers |= {each["name"]: each["value"] for each in settings.get("httpHeaders", ())}
        lines = [f"GET {settings['path']} HTTP/1.1", *(f"{name}: {text}" for name, text in headers.items())]
        writer.write("\r\n".join([*lines, "", ""]).encode())
        status = (await reader.readline())[9:12].decode(errors="replace")
    return (
        ""
        if status.isdigit() and 200 <= int(status) < 400
        else f"HTTP probe failed with statuscode: {status}"
    )


async def _check_health(interface: PodInterface, port: int, service: str) -> str:
    # grpclib takes no open socket, so it dials one that leads there.
    async with relay.leading_to(await interface.connect(port)) as path, Channel(path=path) as channel:
        reply = await health_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    return "" if reply.status == health_pb2.HealthCheckResponse.SERVING else "service unhealthy"
