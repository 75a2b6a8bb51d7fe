"""Certificate authorities, what they issue, and TLS contexts made from both."""

import base64
import ssl
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class KeyPair:
    certificate: str
    key: str

    @classmethod
    def from_talos(cls, encoded: Mapping[str, str]) -> Self:
        certificate, key = (base64.b64decode(encoded.get(part) or "").decode() for part in ("crt", "key"))
        return cls(certificate, key.replace("ED25519 PRIVATE KEY", "PRIVATE KEY"))

    @classmethod
    def new_authority(cls, name: str) -> Self:
        """Makes a self-signed CA. Like the one that Proxmox generates, it has no keyUsage extension."""
        key, subject = _new_key(), _name(name, ())
        builder = (
            _builder(subject, subject, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        )
        return cls(builder.sign(key, hashes.SHA256()).public_bytes(_PEM).decode(), _encoded(key))

    def issue(self, name: str, groups: Iterable[str] = (), hosts: Iterable[str] = ()) -> "KeyPair":
        signer: Any = serialization.load_pem_private_key(self.key.encode(), None)
        authority, key = x509.load_pem_x509_certificate(self.certificate.encode()), _new_key()
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        issuer = authority.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        builder = (
            _builder(_name(name, groups), authority.subject, key)
            .add_extension(uses, critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(issuer), critical=False
            )
        )
        if names := [_host(host) for host in dict.fromkeys(hosts)]:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
        return KeyPair(builder.sign(signer, digest).public_bytes(_PEM).decode(), _encoded(key))

    def write(self, folder: Path, name: str) -> tuple[Path, Path]:
        folder.mkdir(parents=True, exist_ok=True)
        paths = folder / f"{name}.crt", folder / f"{name}.key"
        for path, content in zip(paths, (self.certificate, self.key), strict=True):
            path.write_text(content)
        return paths


def signing_request(name: str, group: str) -> tuple[bytes, str]:
    """Returns a certificate signing request and its private key."""
    key = _new_key()
    request = x509.CertificateSigningRequestBuilder().subject_name(_name(name, [group]))
    return request.sign(key, hashes.SHA256()).public_bytes(_PEM), _encoded(key)


def server_signing_request(name: str, hosts: Iterable[str]) -> tuple[bytes, str]:
    """Returns the same for a Talos node's API. Its key is of the kind that Talos's CAs have."""
    key, names = ed25519.Ed25519PrivateKey.generate(), [_host(host) for host in dict.fromkeys(hosts)]
    request = x509.CertificateSigningRequestBuilder().subject_name(_name(name, ()))
    request = request.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return request.sign(key, None).public_bytes(_PEM), _encoded(key)


def server_context(own: KeyPair, clients_from: str | None = None) -> ssl.SSLContext:
    context = _presenting(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), own)
    if clients_from:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=clients_from)
    return context


def client_context(trusted: str, own: KeyPair | None = None) -> ssl.SSLContext:
    """Returns a context that trusts only these CAs. With none, it accepts no server."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if trusted.strip():
        context.load_verify_locations(cadata=trusted)
    return _presenting(context, own) if own else context


def _presenting(context: ssl.SSLContext, own: KeyPair) -> ssl.SSLContext:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(f"{own.certificate}\n{own.key}")
        file.flush()
        context.load_cert_chain(file.name)
    return context


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _encoded(key: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def _name(name: str, groups: Iterable[str]) -> x509.Name:
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, name, _validate=False)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    validity = now - timedelta(hours=1), now + timedelta(days=365)
    return x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *validity)
