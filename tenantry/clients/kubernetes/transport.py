"""Carries requests to a cluster as kubectl would with the same kubeconfig.

lightkube's own reading of a kubeconfig knows no proxy, server name or impersonation, and of exec plugins only
older ones that return a token. It also writes the client's key to a file that has a name.
"""

import ssl
import threading
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
from requests.utils import get_environ_proxies

from tenantry.clients import nameless_files
from tenantry.clients.connections import is_failed_handshake, system_bundle
from tenantry.clients.kubernetes.kubeconfig import Cluster, Context, User
from tenantry.clients.kubernetes.logins import Credential, credential_of
from tenantry.fleet.errors import InputError

# A balancer takes its servers in turn, but other clients take turns too.
_DIALS = 30


class KubeconfigTransport(httpx2.BaseTransport):
    def __init__(self, context: Context, *, seeks_server: bool = False) -> None:
        self._context, self._lock, self._seeks_server = context, threading.Lock(), seeks_server
        # A connection keeps the certificate that it was opened with, so each certificate has its own.
        self._connections: dict[bytes, httpx2.HTTPTransport] = {}
        # Whatever is wrong with the kubeconfig itself shows now. A plugin may fail for a while only.
        if not context.user.exec:
            self._connections_with(self._credential())

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        credential = self._credential()
        response = self._send(request, credential)
        if response.status_code != httpx2.codes.UNAUTHORIZED:
            return response
        try:
            renewed = self._credential(refused=credential)
        except Exception:
            response.close()
            raise
        if renewed == credential:
            return response
        response.close()
        return self._send(request, renewed)

    def close(self) -> None:
        for each in self._connections.values():
            each.close()

    def _credential(self, refused: Credential | None = None) -> Credential:
        # kubectl sends no credential in the clear.
        if not self._context.cluster.url.lower().startswith("https://"):
            return Credential()
        try:
            credential = credential_of(self._context, refused=refused)
        except (OSError, UnicodeError) as error:
            raise self._unusable(error) from None
        # The HTTP library would refuse it too, but would quote it.
        if not credential.authorization.isprintable() or credential.authorization.endswith(" "):
            raise self._unusable("its token has a character that no HTTP header can hold.")
        return credential

    def _send(self, request: httpx2.Request, credential: Credential) -> httpx2.Response:
        login = [("Authorization", credential.authorization)] if credential.authorization else []
        added = [
            (name.encode(), value.encode()) for name, value in (*login, *_impersonation(self._context.user))
        ]
        # A copy, so that no error can show the credential with the request.
        sent = httpx2.Request(
            request.method,
            request.url,
            headers=[*request.headers.raw, *added],
            stream=request.stream,
            extensions=request.extensions,
        )
        connections = self._connections_with(credential)
        return self._seek(connections, sent) if self._seeks_server else connections.handle_request(sent)

    def _seek(self, connections: httpx2.HTTPTransport, request: httpx2.Request) -> httpx2.Response:
        """Dials a balancer until it leads to the server that has the kubeconfig's `tls-server-name`."""
        for _ in range(_DIALS):
            try:
                return connections.handle_request(request)
            except httpx2.ConnectError as error:
                if not is_failed_handshake(error):
                    raise
                last = str(error)
        name = self._context.cluster.tls_server_name
        raise httpx2.ConnectError(f"none of {_DIALS} connections led to the API server of {name}: {last}")

    def _connections_with(self, credential: Credential) -> httpx2.HTTPTransport:
        cluster = self._context.cluster
        with self._lock:
            if credential.certificate not in self._connections:
                try:
                    made = httpx2.HTTPTransport(tls_context(cluster, credential), proxy=proxy_for(cluster))
                except (OSError, ValueError, httpx2.InvalidURL) as error:
                    raise self._unusable(error) from None
                self._connections[credential.certificate] = made
            return self._connections[credential.certificate]

    def _unusable(self, cause: object) -> InputError:
        return InputError(f"Cannot use the kubeconfig of {self._context.cluster.url}: {cause}")


class _TlsContext(ssl.SSLContext):
    """Expects the kubeconfig's `tls-server-name`, also at the far end of a proxy's tunnel."""

    server_name = ""

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        return super().wrap_socket(*arguments, **self._named(options))

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        return super().wrap_bio(*arguments, **self._named(options))

    def _named(self, options: dict[str, Any]) -> dict[str, Any]:
        return {**options, "server_hostname": self.server_name} if self.server_name else options


def tls_context(cluster: Cluster, credential: Credential) -> ssl.SSLContext:
    context = _TlsContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = cluster.tls_server_name
    # Go trusts whatever it is given, also an intermediate CA or the server's own certificate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if authorities := cluster.authorities():
        context.load_verify_locations(cadata=authorities.decode("ascii", "ignore"))
    elif cluster.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context.load_verify_locations(system_bundle())
    if credential.certificate:
        with (
            nameless_files.holding(credential.certificate) as certificate,
            nameless_files.holding(credential.key) as key,
        ):
            # With an empty password, an encrypted key fails, and OpenSSL does not ask the terminal.
            context.load_cert_chain(nameless_files.path_of(certificate), nameless_files.path_of(key), "")
    return context


def proxy_for(cluster: Cluster) -> str | None:
    """Follows Go: NO_PROXY may hold networks, ALL_PROXY means nothing, and loopback is reached directly."""
    if cluster.proxy_url:
        return cluster.proxy_url
    parts = urlsplit(cluster.url)
    proxy = None if _is_loopback(parts.hostname or "") else get_environ_proxies(cluster.url).get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _impersonation(user: User) -> list[tuple[str, str]]:
    if not user.as_user:
        return []
    return [
        ("Impersonate-User", user.as_user),
        *([("Impersonate-Uid", user.as_uid)] if user.as_uid else []),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
