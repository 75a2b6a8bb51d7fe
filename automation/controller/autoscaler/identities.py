"""Finds out whose autoscaler is calling, and shows it the certificate that it expects.

The name that a client dials only chooses the tenant's Secret. What counts is that it proves to have the very
certificate which is in that Secret, at the handshake and again for its calls.
"""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from cryptography import x509
from cryptography.x509.oid import NameOID

from tenantry.automation.controller.autoscaler.backend import Backend
from tenantry.clients import nameless_files
from tenantry.clients.clock import Clock
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan import autoscaler

# However many handshakes name a tenant, they have its Secret read no more often.
_HANDSHAKE_SECONDS = 1


class UnknownCallerError(TenantryError):
    """The certificate is not the one in its tenant's Secret."""


@dataclass(frozen=True, repr=False)
class Identity:
    """One version of an autoscaler's Secret."""

    files: Mapping[str, str]

    @cached_property
    def certificate(self) -> bytes | None:
        try:
            return ssl.PEM_cert_to_DER_cert(self.files[autoscaler.CLIENT_CERTIFICATE])
        except (KeyError, ValueError):
            return None

    @cached_property
    def context(self) -> ssl.SSLContext:
        context, files = _context(), self.files
        context.load_verify_locations(cadata=files[autoscaler.CLIENT_CERTIFICATE])
        pair = files[autoscaler.SERVER_CERTIFICATE] + files[autoscaler.SERVER_KEY]
        with nameless_files.holding(pair.encode()) as file:
            context.load_cert_chain(nameless_files.path_of(file), password="")
        return context


class Identities:
    def __init__(self, backend: Backend, clock: Clock) -> None:
        self._backend, self._clock = backend, clock
        # Each with when it was asked for.
        self._known: dict[str, tuple[Identity, float]] = {}

    def listening_context(self) -> ssl.SSLContext:
        """Returns a context without a certificate, which each handshake swaps for its tenant's."""
        context = _context()
        context.sni_callback = self._choose
        return context

    def is_recent(self, tenant: str, seconds: float) -> bool:
        return tenant in self._known and self._clock.monotonic() - self._known[tenant][1] < seconds

    def read(self, tenant: str) -> None:
        asked, files = self._clock.monotonic(), self._backend.secret(tenant)
        before = self._known.get(tenant)
        self._known[tenant] = before[0] if before and before[0].files == files else Identity(files), asked

    def require(self, tenant: str, certificate: bytes) -> Identity:
        """Compares the certificate with the Secret as it was last read."""
        known = self._known.get(tenant)
        if not known or known[0].certificate != certificate:
            raise UnknownCallerError(f"This is not the present certificate of the autoscaler of {tenant}.")
        return known[0]

    def _choose(self, connection: ssl.SSLObject, name: str | None, _: object) -> int | None:
        """OpenSSL cannot wait, so the server's loop stands still while this reads a Secret."""
        tenant = (name or "").removesuffix(".svc").rpartition(".")[2].removeprefix(management_namespace(""))
        if name != autoscaler.server_name(management_namespace(tenant)) or not self._backend.knows(tenant):
            return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
        try:
            if not self.is_recent(tenant, _HANDSHAKE_SECONDS):
                self.read(tenant)
            connection.context = self._known[tenant][0].context
        except TenantryError:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        except (KeyError, ValueError, TypeError, ssl.SSLError):  # it has no Secret, or a damaged one
            return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
        return None


def tenant_named_in(certificate: bytes) -> str:
    names = x509.load_der_x509_certificate(certificate).subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    # A session that is resumed would show no certificate.
    context.num_tickets = 0
    context.set_alpn_protocols(["h2"])
    return context
