import base64
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from tenantry.hosted_programs.signing import Authority, BadRequestError
from tenantry.sandbox.certificates import KeyPair

NOW = datetime(2027, 1, 1, tzinfo=UTC)
HOSTS = [x509.DNSName("acme-web-1"), x509.IPAddress(IPv4Address("10.0.0.5"))]


@pytest.fixture(scope="module")
def authority():
    pair = KeyPair.new_authority("talos")
    return Authority.from_pem(pair.certificate.encode(), pair.key.encode())


def request(subject, *extensions):
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name.from_rfc4514_string(subject))
    for each in extensions:
        builder = builder.add_extension(each, critical=False)
    return builder.sign(ed25519.Ed25519PrivateKey.generate(), None)


def extension(certificate, kind):
    return certificate.extensions.get_extension_for_class(kind).value


def test_a_worker_gets_its_names_for_a_day(authority):
    asked = request("CN=acme-web-1", x509.SubjectAlternativeName(HOSTS))

    signed = authority.sign(asked.public_bytes(Encoding.PEM), NOW)

    signed.verify_directly_issued_by(authority.certificate)
    assert (signed.subject, signed.public_key()) == (asked.subject, asked.public_key())
    assert list(extension(signed, x509.SubjectAlternativeName)) == HOSTS
    assert signed.not_valid_after_utc == NOW + timedelta(days=1)


def test_nothing_else_that_is_asked_for_is_granted(authority):
    asked = request(
        "CN=acme-web-1,O=os:admin,OU=os:admin",
        x509.SubjectAlternativeName([*HOSTS, x509.UniformResourceIdentifier("spiffe://admin")]),
        x509.BasicConstraints(ca=True, path_length=None),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]),
    )

    signed = authority.sign(asked.public_bytes(Encoding.PEM), NOW)

    assert signed.subject.rfc4514_string() == "CN=acme-web-1"
    assert list(extension(signed, x509.SubjectAlternativeName)) == HOSTS
    assert list(extension(signed, x509.ExtendedKeyUsage)) == [ExtendedKeyUsageOID.SERVER_AUTH]
    assert not extension(signed, x509.BasicConstraints).ca
    assert not extension(signed, x509.KeyUsage).key_cert_sign


def as_pem(der):
    label = b"CERTIFICATE REQUEST-----\n"
    return b"-----BEGIN " + label + base64.encodebytes(der) + b"-----END " + label


def test_a_request_is_refused_whichever_byte_is_changed(authority):
    der = request("CN=acme-web-1", x509.SubjectAlternativeName(HOSTS)).public_bytes(Encoding.DER)
    assert authority.sign(as_pem(der), NOW)

    for at in range(len(der)):
        with pytest.raises(BadRequestError):
            authority.sign(as_pem(der[:at] + bytes([der[at] ^ 0x10]) + der[at + 1 :]), NOW)
