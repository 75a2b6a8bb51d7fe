"""Which certificate authorities and proxies a connection uses."""

import os
import re
import socket
import ssl
from pathlib import Path
from typing import Any

import certifi
import requests

from tenantry.fleet.errors import InputError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_TROUBLES = {
    socket.gaierror: "name-not-resolved",
    ConnectionRefusedError: "connection-refused",
    ssl.SSLCertVerificationError: "certificate-not-trusted",
}


def system_bundle() -> Path:
    """The file that Go's plugins read too, so that they and we trust the same."""
    found = (os.environ.get("SSL_CERT_FILE"), ssl.get_default_verify_paths().cafile)
    return Path(next((path for path in found if path and Path(path).is_file()), certifi.where()))


def certificates_in(file: Path) -> list[str]:
    """Only the certificates: a key that shares the file must not travel with them."""
    try:
        found = _CERTIFICATE.findall(file.read_text(errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot read the CA file {file}: {error.strerror}.") from None
    if not found:
        raise InputError(f"The CA file {file} holds no PEM certificate.")
    return [f"{certificate}\n" for certificate in found]


class _LikeGo(requests.adapters.HTTPAdapter):
    def __init__(self, cas: str) -> None:
        self._context = ssl.create_default_context(cafile=cas)
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        super().__init__()

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, True, cert)
        return host, {**pool, "ssl_context": self._context}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context decides. This would add the CAs that come with requests."""


def session_trusting(cas: str) -> requests.Session:
    """From 3.13 on, Python refuses a CA without a keyUsage extension, which is what Proxmox generates."""
    session = requests.Session()
    session.mount("https://", _LikeGo(cas))
    return session


def uses_proxy(url: str) -> bool:
    """Like Go, and unlike httpx, this understands networks in NO_PROXY."""
    return bool(requests.utils.get_environ_proxies(url))


def connection_error_code(error: BaseException) -> str:
    """As `doctor` calls it."""
    codes = (code for cause in _causes(error) for kind, code in _TROUBLES.items() if isinstance(cause, kind))
    return next(codes, "no-answer")


def connection_failure(url: str, error: BaseException) -> str:
    causes = _causes(error)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"the certificate of {url} is not trusted ({cause.verify_message})"
        if isinstance(cause, socket.gaierror):
            return f"the name in {url} is not resolved ({cause.strerror})"
    return f"{url} cannot be reached ({getattr(causes[-1], 'strerror', None) or causes[-1]})"


def _causes(error: BaseException) -> list[BaseException]:
    """Libraries wrap the telling error several times over."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return causes
