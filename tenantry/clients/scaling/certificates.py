"""The two certificates by which one tenant's autoscaler and the controller know each other.

Each signs itself, and the other side accepts that very certificate. So there is no CA that could issue one
for another tenant, and replacing the pair revokes the old one.
"""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tenantry.clients.talos.pki import CLIENT, SERVER, KeyPair
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan import autoscaler

_CLOCK_SKEW = timedelta(minutes=10)


def issue(tenant: str, expires: datetime) -> dict[str, str]:
    """Returns both certificates and their keys, by their names in the autoscaler's Secret."""
    client = _self_signed(tenant, CLIENT, expires)
    server = _self_signed(autoscaler.server_name(management_namespace(tenant)), SERVER, expires)
    return dict(zip(autoscaler.TLS_FILES, [*client, *server], strict=True))


def _self_signed(name: str, use: x509.ObjectIdentifier, expires: datetime) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(datetime.now(UTC), expires) - _CLOCK_SKEW)
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([use]), critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(certificate.public_bytes(pem).decode(), private.decode())
