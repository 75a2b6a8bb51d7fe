"""Signs credentials with the CAs in a cluster's secrets. No node is asked for them."""

import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from ipaddress import ip_address
from typing import Any, NamedTuple

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tenantry.clients.talos.node import TalosNode
from tenantry.fleet.document import LOADER, value_in
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.route import Route
from tenantry.fleet.schema.access import Oidc

_CLOCK_SKEW = timedelta(minutes=10)
# The CAs that sign client certificates, by their keys in a bundle.
TALOS, KUBERNETES = "os", "k8s"
# These two are never replaced.
ETCD, AGGREGATOR = "etcd", "k8saggregator"
CLIENT, SERVER = ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH
# The key under which a bundle holds its history, once it has one, and the version of what is there.
_HISTORY, _FORMAT = "tenantry", 1


class Authority(NamedTuple):
    """A CA as Talos writes it: its certificate and its key, each as base64 of PEM."""

    crt: str
    key: str


class KeyPair(NamedTuple):
    """A certificate and its key, each as PEM."""

    crt: str
    key: str


@dataclass(frozen=True, repr=False)
class ClusterSecrets:
    """Holds what `talosctl gen secrets` wrote and, once its CAs have been replaced, their history.

    While it has `former` CAs, a node may be at any step of their replacement, and its clients allow for that.
    """

    text: str
    # Whose CAs a server may have, if not these and the former ones.
    servers: tuple["ClusterSecrets", ...] = ()

    @property
    def fingerprint(self) -> str:
        """That of the first Talos CA. It names the cluster for life, on its site and in its backups."""
        return str(self._history.get("first") or self.current_fingerprint)

    @property
    def current_fingerprint(self) -> str:
        return self._certificate(TALOS).fingerprint(hashes.SHA256()).hex()[:32]

    @property
    def former(self) -> "ClusterSecrets | None":
        """The CAs that these replace."""
        certs = self._history.get("former")
        return ClusterSecrets(_yaml({"certs": certs})) if certs else None

    @property
    def rotations(self) -> list[str]:
        """The requests for new CAs that have been met."""
        return list(self._history.get("rotations", ()))

    def authority(self, name: str) -> Authority:
        return Authority(*(self._bundle["certs"][name][part] for part in Authority._fields))

    def trusted(self, name: str) -> list[str]:
        """Returns the certificates of the CAs that its clients accept from a server."""
        holders = self.servers or (self, self.former) if name in (TALOS, KUBERNETES) else (self,)
        return [each.authority(name).crt for each in holders if each]

    def trusted_pem(self, name: str) -> str:
        return "".join(map(decoded, self.trusted(name)))

    def authority_pem(self, name: str) -> KeyPair:
        certificate, key = map(decoded, self.authority(name))
        # Talos puts a label of its own around an ordinary PKCS#8 key.
        return KeyPair(certificate, key.replace("ED25519 PRIVATE", "PRIVATE"))

    def part(self, *path: str) -> str:
        """Returns the text at a path of the bundle, or an empty one if the bundle has none there."""
        return str(value_in(self._bundle, path) or "")

    def has_ca(self, fingerprint: str) -> bool:
        """Says whether it has the CA that a site names as the newest. No name means any."""
        return fingerprint in ("", *(each.current_fingerprint for each in (self, self.former) if each))

    def replaced_by(self, fresh: "ClusterSecrets") -> "ClusterSecrets":
        """Returns this bundle with the Talos and the Kubernetes CA of another, and its own as `former`."""
        old, new = (
            {name: each.authority(name)._asdict() for name in (TALOS, KUBERNETES)} for each in (self, fresh)
        )
        history = self._history | {"first": self.fingerprint, "former": old}
        return self._with(history, certs=self._bundle["certs"] | new)

    def with_rotation(self, request: str) -> "ClusterSecrets":
        return self._with(self._history | {"rotations": [*self.rotations, request]})

    def settled(self) -> "ClusterSecrets":
        """Returns it without the former CAs, for when no node has them any more."""
        if not self.former:
            return self
        return self._with({key: each for key, each in self._history.items() if key != "former"})

    def kubeconfig(
        self,
        cluster: str,
        endpoint: str,
        user: str,
        groups: Sequence[str],
        expires: datetime,
        server_name: str = "",
    ) -> str:
        """With a `server_name`, it accepts only a server whose certificate has that name."""
        certificate, key = map(_encoded, self.sign(KUBERNETES, user, groups, expires))
        login = {"client-certificate-data": certificate, "client-key-data": key}
        return self._kubeconfig(cluster, endpoint, user, login, server_name)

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

    def _kubeconfig(
        self, cluster: str, endpoint: str, user: str, login: Mapping[str, Any], server_name: str = ""
    ) -> str:
        context = f"{user}@{cluster}"
        server = {"server": endpoint, "certificate-authority-data": self._trust(KUBERNETES)}
        server |= {"tls-server-name": server_name} if server_name else {}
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

    def node(self, name: str, route: Route) -> TalosNode:
        """Returns a client for one node, with a certificate that lasts a day."""
        return TalosNode(name, route, *self._logins)

    @cached_property
    def _logins(self) -> list[str]:
        signers = [self, ClusterSecrets(self.former.text, (self, self.former))] if self.former else [self]
        return [each.talosconfig("cluster", [], datetime.now(UTC) + timedelta(days=1)) for each in signers]

    def talosconfig(self, cluster: str, endpoints: Sequence[str], expires: datetime, node: str = "") -> str:
        """`node` is the one that talosctl asks by default, unless that is the first endpoint."""
        certificate, key = map(_encoded, self.sign(TALOS, "admin", ["os:admin"], expires))
        context = {
            "endpoints": list(endpoints),
            "nodes": [node] if node else list(endpoints[:1]),
            "ca": self._trust(TALOS),
            "crt": certificate,
            "key": key,
        }
        return _yaml({"context": cluster, "contexts": {cluster: context}})

    @cached_property
    def _bundle(self) -> dict[str, Any]:
        return dict(yaml.load(self.text, LOADER))

    @property
    def _history(self) -> dict[str, Any]:
        history = dict(self._bundle.get(_HISTORY, {}))
        if history.get("format", _FORMAT) > _FORMAT:
            raise TenantryError("The cluster's secrets were written by a newer Tenantry. Upgrade this one.")
        return history

    def _with(self, history: Mapping[str, Any], **parts: Any) -> "ClusterSecrets":
        return ClusterSecrets(_yaml(self._bundle | parts | {_HISTORY: {"format": _FORMAT, **history}}))

    def _trust(self, authority: str) -> str:
        return _encoded(self.trusted_pem(authority))

    def _certificate(self, authority: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate(base64.b64decode(self.authority(authority).crt))

    def sign(
        self,
        authority: str,
        user: str,
        groups: Sequence[str],
        expires: datetime,
        *,
        uses: Sequence[x509.ObjectIdentifier] = (CLIENT,),
        names: Sequence[str] = (),
    ) -> KeyPair:
        """Returns a new certificate and its key. `names` are the host names and addresses that it covers."""
        signer = serialization.load_pem_private_key(self.authority_pem(authority).key.encode(), None)
        # A cluster that came from kubeadm has an RSA key.
        if not isinstance(signer, ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey):
            raise TenantryError(f"The cluster's {authority} CA has a kind of key that Talos does not make.")
        key = ec.generate_private_key(ec.SECP256R1())
        subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([*subject, x509.NameAttribute(NameOID.COMMON_NAME, user)]))
            .issuer_name(self._certificate(authority).subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
            .not_valid_after(expires)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        )
        if names:
            covered = x509.SubjectAlternativeName(map(_alternative_name, dict.fromkeys(names)))
            builder = builder.add_extension(covered, critical=False)
        # A CA and its successor have one name, so only this tells a server which of them has signed.
        with suppress(x509.ExtensionNotFound):
            issuer = self._certificate(authority).extensions.get_extension_for_class(
                x509.SubjectKeyIdentifier
            )
            builder = builder.add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(issuer.value), critical=False
            )
        certificate = builder.sign(
            signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
        )
        pem_format = serialization.Encoding.PEM
        private = key.private_bytes(
            pem_format, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        return KeyPair(certificate.public_bytes(pem_format).decode(), private.decode())


def decoded(text: str) -> str:
    """Returns the PEM that a bundle holds as base64."""
    return base64.b64decode(text).decode()


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class _Dumper(yaml.SafeDumper):
    """Also quotes y and n, which kubectl reads as true and false."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yn]$"), list("yn"))


def _yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**20)
