"""A webhook is only a hint to look at Git. Nothing in its body is used, so repeating one does no harm."""

import hashlib
import hmac
from collections.abc import Mapping

# The most that GitHub sends.
MOST_BYTES = 25 * 2**20

_SIGNATURES = {"X-Hub-Signature-256": "sha256=", "X-Gitea-Signature": "", "X-Forgejo-Signature": ""}
_TOKEN = "X-Gitlab-Token"


class Delivery:
    """Checks the signature of one delivery as its body streams in. The body is not kept."""

    def __init__(self, secret: str, headers: Mapping[str, str]) -> None:
        self._secret, self._headers = secret, headers
        self._mac = hmac.new(secret.encode(), digestmod=hashlib.sha256)
        self.size = 0

    @property
    def has_proof(self) -> bool:
        return any(name in self._headers for name in (*_SIGNATURES, _TOKEN))

    def feed(self, chunk: bytes) -> None:
        self._mac.update(chunk)
        self.size += len(chunk)

    @property
    def is_genuine(self) -> bool:
        """Checks the signatures, and the secret itself, which is what GitLab sends."""
        proofs = {name: prefix + self._mac.hexdigest() for name, prefix in _SIGNATURES.items()}
        return any(
            secrets_match(self._headers.get(name, ""), proof)
            for name, proof in (proofs | {_TOKEN: self._secret}).items()
        )


def secrets_match(given: str, wanted: str) -> bool:
    """Compares in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
