"""A worker's call to a real signer at its endpoint, for the certificate of its Talos API."""

import asyncio
from collections.abc import Sequence

from grpclib import GRPCError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import StreamTerminatedError
from yarl import URL

from tenantry.sandbox import loopback
from tenantry.sandbox.certificates import KeyPair, client_context, server_signing_request
from tenantry.sandbox.talos.machine import Machine
from tenantry.sandbox.talos.trust import accepted
from tenantry.sandbox.talos.wire import MESSAGES

PORT = 50001
_METHOD = "/securityapi.SecurityService/Certificate"
_ATTEMPT_SECONDS = 10


async def ask(worker: Machine, names: Sequence[str]) -> tuple[KeyPair, str] | None:
    """Returns its certificate and the CAs that it is to accept, or None if it got none this time."""
    config, host = worker.config, str(URL(worker.config.endpoint).host)
    if not worker.hardware.reaches(host, PORT):
        return None
    tls = client_context(accepted(config, "machine"))
    tls.set_alpn_protocols(["h2"])
    request, key = server_signing_request(worker.hostname, names)
    try:
        async with (
            asyncio.timeout(_ATTEMPT_SECONDS),
            Channel(loopback.require(host), PORT, ssl=tls) as channel,
        ):
            call = UnaryUnaryMethod(channel, _METHOD, MESSAGES["SigningRequest"], MESSAGES["Signed"])
            reply = await call(
                MESSAGES["SigningRequest"](csr=request), metadata={"token": config.at("machine.token")}
            )
    except (OSError, GRPCError, StreamTerminatedError):
        return None
    return KeyPair(reply.crt.decode(), key), reply.ca.decode()
