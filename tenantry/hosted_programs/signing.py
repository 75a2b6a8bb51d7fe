"""Signs a Talos worker's certificate for its own API, and grants no more than Talos's trustd does."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# A worker asks again after half of this.
LIFETIME = timedelta(hours=24)
_CLOCK_SKEW = timedelta(minutes=10)
_ONLY_SIGNATURES = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=False,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)
_UNREADABLE = (
    ValueError,
    TypeError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


class BadRequestError(Exception):
    """The signing request cannot be read, or was not signed with its own key."""


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> Self:
        # Talos puts a label of its own around an ordinary PKCS#8 key.
        loaded = serialization.load_pem_private_key(key.replace(b"ED25519 PRIVATE", b"PRIVATE"), None)
        if not isinstance(loaded, ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
            raise ValueError("the CA has a kind of key that Talos does not make")
        return cls(x509.load_pem_x509_certificate(certificate), loaded)

    def sign(self, request_pem: bytes, now: datetime) -> x509.Certificate:
        """Returns a certificate that only a server can use.

        It takes the request's key, common name, host names and addresses, and nothing else. In particular it
        has no organization, in which Talos reads a client's roles.
        """
        try:
            builder = _taken_from(x509.load_pem_x509_csr(request_pem))
        except _UNREADABLE as error:
            raise BadRequestError(f"failed to parse CSR: {error}") from None
        builder = (
            builder.issuer_name(self.certificate.subject)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + LIFETIME)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_ONLY_SIGNATURES, critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        for each in self.certificate.extensions:
            if isinstance(each.value, x509.SubjectKeyIdentifier):
                issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(each.value)
                builder = builder.add_extension(issuer, critical=False)
        digest = None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
        return builder.sign(self.key, digest)


def _taken_from(request: x509.CertificateSigningRequest) -> x509.CertificateBuilder:
    if not request.is_signature_valid:
        raise ValueError("it was not signed with its own key")
    subject = x509.Name(request.subject.get_attributes_for_oid(NameOID.COMMON_NAME))
    builder = x509.CertificateBuilder().subject_name(subject).public_key(request.public_key())
    names = [
        name
        for each in request.extensions
        if isinstance(each.value, x509.SubjectAlternativeName)
        for name in each.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]
    return builder.add_extension(x509.SubjectAlternativeName(names), critical=False) if names else builder
