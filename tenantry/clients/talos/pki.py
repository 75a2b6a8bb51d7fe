"""Signs client credentials with the CAs in a cluster's secrets. No node is asked for them."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tenantry.clients.talos.node import TalosNode
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.access import Oidc

_CLOCK_SKEW = timedelta(minutes=10)


@dataclass(frozen=True, repr=False)
class ClusterSecrets:
    """Holds what `talosctl gen secrets` wrote."""

    text: str

    @property
    def fingerprint(self) -> str:
        return self._certificate("os").fingerprint(hashes.SHA256()).hex()[:32]

    def kubeconfig(
        self, cluster: str, endpoint: str, user: str, groups: Sequence[str], expires: datetime
    ) -> str:
        certificate, key = self._sign("k8s", user, groups, expires)
        login = {"client-certificate-data": certificate, "client-key-data": key}
        return self._kubeconfig(cluster, endpoint, user, login)

    def oidc_kubeconfig(self, cluster: str, endpoint: str, oidc: Oidc) -> str:
        """Returns a kubeconfig that holds no secret: the kubelogin plugin signs its user in."""
        arguments = [
            "oidc-login",
            "get-token",
            f"--oidc-issuer-url={oidc.issuer}",
            f"--oidc-client-id={oidc.client_id}",
        ]
        arguments += [f"--oidc-extra-scope={scope}" for scope in oidc.scopes]
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "kubectl", "args": arguments}
        return self._kubeconfig(
            cluster, endpoint, "oidc", {"exec": plugin | {"interactiveMode": "IfAvailable"}}
        )

    def _kubeconfig(self, cluster: str, endpoint: str, user: str, login: Mapping[str, Any]) -> str:
        context = f"{user}@{cluster}"
        server = {"server": endpoint, "certificate-authority-data": self._authorities["k8s"]["crt"]}
        return _yaml(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": cluster, "cluster": server}],
                "users": [{"name": context, "user": login}],
                "contexts": [{"name": context, "context": {"cluster": cluster, "user": context}}],
                "current-context": context,
            }
        )

    def node(self, name: str, address: str) -> TalosNode:
        """Returns a client for one node, with a certificate that lasts a day."""
        return TalosNode(name, address, self._login)

    @cached_property
    def _login(self) -> str:
        return self.talosconfig("cluster", [], datetime.now(UTC) + timedelta(days=1))

    def talosconfig(self, cluster: str, endpoints: Sequence[str], expires: datetime) -> str:
        certificate, key = self._sign("os", "admin", ["os:admin"], expires)
        context = {
            "endpoints": list(endpoints),
            "nodes": list(endpoints[:1]),
            "ca": self._authorities["os"]["crt"],
            "crt": certificate,
            "key": key,
        }
        return _yaml({"context": cluster, "contexts": {cluster: context}})

    @cached_property
    def _authorities(self) -> Any:
        return yaml.safe_load(self.text)["certs"]

    def _certificate(self, authority: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate(base64.b64decode(self._authorities[authority]["crt"]))

    def _sign(self, authority: str, user: str, groups: Sequence[str], expires: datetime) -> tuple[str, str]:
        """Returns a new client certificate and its key, each as base64 of PEM."""
        # Talos puts a label of its own around an ordinary PKCS#8 key.
        pem = base64.b64decode(self._authorities[authority]["key"]).replace(b"ED25519 PRIVATE", b"PRIVATE")
        signer = serialization.load_pem_private_key(pem, None)
        if not isinstance(signer, ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey):
            raise TenantryError(f"The cluster's {authority} CA has a kind of key that Talos does not make.")
        key = ec.generate_private_key(ec.SECP256R1())
        subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([*subject, x509.NameAttribute(NameOID.COMMON_NAME, user)]))
            .issuer_name(self._certificate(authority).subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
            .not_valid_after(expires)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
            .sign(signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256())
        )
        pem_format = serialization.Encoding.PEM
        private = key.private_bytes(
            pem_format, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        return base64.b64encode(certificate.public_bytes(pem_format)).decode(), base64.b64encode(
            private
        ).decode()


class _Dumper(yaml.SafeDumper):
    """Also quotes y and n, which kubectl reads as true and false."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yn]$"), list("yn"))


def _yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**20)
