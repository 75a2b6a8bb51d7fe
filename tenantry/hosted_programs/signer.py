"""Serves the one call of Talos's trustd, from which a worker gets the certificate for its own API."""

import asyncio
import hmac
import logging
import signal
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import click
from cryptography.hazmat.primitives.serialization import Encoding
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from tenantry.hosted_programs.signing import Authority, BadRequestError

if TYPE_CHECKING:
    from grpclib._typing import IServable

_METHOD = "/securityapi.SecurityService/Certificate"
# Each message's fields are bytes, and are numbered from 1.
_MESSAGES = {"Request": ("csr",), "Reply": ("ca", "crt")}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

log = logging.getLogger(__name__)


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="security.proto", syntax="proto3")
    kind = descriptor_pb2.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, name in enumerate(fields, start=1):
            described.field.add(name=name, number=number, type=kind.TYPE_BYTES, label=kind.LABEL_OPTIONAL)
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_CLASSES = _message_classes()


@dataclass(frozen=True, repr=False)
class Signer:
    authority: Authority
    # What a worker is to trust its clients by.
    accepted_cas: bytes
    token: bytes

    def __mapping__(self) -> dict[str, Handler]:
        return {
            _METHOD: Handler(
                self._certificate, Cardinality.UNARY_UNARY, _CLASSES["Request"], _CLASSES["Reply"]
            )
        }

    async def _certificate(self, stream: Stream[Any, Any]) -> None:
        peer = (stream.peer.addr() or ("",))[0]
        # Before the message, so that a stranger's is never read.
        shown = str(stream.metadata.get("token", "")) if stream.metadata else ""
        if not hmac.compare_digest(shown.encode(), self.token):
            log.warning("refused %s: it lacks the cluster's machine token", peer)
            raise GRPCError(Status.UNAUTHENTICATED, "the machine token is not this cluster's")
        request = await stream.recv_message()
        try:
            certificate = self.authority.sign(request.csr if request else b"", datetime.now(UTC))
        except BadRequestError as error:
            raise GRPCError(Status.INVALID_ARGUMENT, str(error)) from None
        log.info("signed %r for %s", certificate.subject.rfc4514_string(), peer)
        reply = _CLASSES["Reply"](ca=self.accepted_cas, crt=certificate.public_bytes(Encoding.PEM))
        await stream.send_message(reply)


class ProbedServer(Server):
    """Keeps nothing of a connection that has ended.

    grpclib keeps a handler for good if the connection ends before its TLS handshake does. The kubelet's probe
    and a load balancer's health check do that every few seconds.
    """

    def __init__(self, service: "IServable") -> None:
        super().__init__([service])
        # An open connection holds its own handler.
        self._handlers = WeakSet()  # type: ignore[assignment]

    def __gc_collect__(self) -> None:
        """grpclib's would put an ordinary set back."""


async def _serve(signer: Signer, address: str, port: int, tls: ssl.SSLContext) -> None:
    server = ProbedServer(signer)
    # As a container's first process, it would ignore a signal that has no handler.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, (stopping := asyncio.Event()).set)
    await server.start(address, port, ssl=tls)
    log.info("listening on %s:%d", address, port)
    await stopping.wait()
    server.close()


@click.command()
@click.option("--address", default="0.0.0.0", show_default=True, help="Where to listen.")
@click.option("--port", type=click.IntRange(1, 65535), required=True)
@click.option("--ca", type=_FILE, required=True, help="The certificate of the Talos CA.")
@click.option("--ca-key", type=_FILE, required=True, help="Its key.")
@click.option("--accepted-cas", type=_FILE, required=True, help="The CAs whose clients a worker lets in.")
@click.option("--certificate", type=_FILE, required=True, help="The signer's own, from the Talos CA.")
@click.option("--key", type=_FILE, required=True, help="Its key.")
@click.option("--token", type=_FILE, required=True, help="The file with the cluster's machine token.")
def main(
    address: str,
    port: int,
    ca: Path,
    ca_key: Path,
    accepted_cas: Path,
    certificate: Path,
    key: Path,
    token: Path,
) -> None:
    """Signs the certificates of Talos workers' APIs. It reads its files once."""
    if not (secret := token.read_bytes().strip()):
        raise click.ClickException(f"{token} is empty, so anyone would get a certificate.")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.set_alpn_protocols(["h2"])
    try:
        tls.load_cert_chain(certificate, key)
        authority = Authority.from_pem(ca.read_bytes(), ca_key.read_bytes())
        asyncio.run(_serve(Signer(authority, accepted_cas.read_bytes(), secret), address, port, tls))
    except (OSError, ValueError) as error:
        raise click.ClickException(f"The signer cannot start: {error}") from None
