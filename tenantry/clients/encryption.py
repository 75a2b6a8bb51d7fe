"""Encrypts with a passphrase: AES-GCM, under a key from scrypt."""

import base64
import os
import threading

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

_SALT_BYTES, _NONCE_BYTES = 16, 12


class Cipher:
    """A key takes long to derive, so whatever is sealed next uses a salt that was seen before."""

    # How much longer something is when it is sealed.
    OVERHEAD = _SALT_BYTES + _NONCE_BYTES + 16

    def __init__(self, passphrase: str) -> None:
        self._passphrase = passphrase.encode()
        self._keys: dict[bytes, AESGCM] = {}
        self._lock = threading.Lock()

    def encrypt(self, plain: bytes, label: str) -> bytes:
        """It opens only under the same label."""
        salt, nonce = next(iter(self._keys), None) or os.urandom(_SALT_BYTES), os.urandom(_NONCE_BYTES)
        return salt + nonce + self._key(salt).encrypt(nonce, plain, label.encode())

    def decrypt(self, sealed: bytes, label: str) -> bytes | None:
        """None if the passphrase or the label is another, or it was damaged."""
        salt, rest = sealed[:_SALT_BYTES], sealed[_SALT_BYTES:]
        try:
            return self._key(salt).decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], label.encode())
        except (InvalidTag, ValueError):
            return None

    def encrypt_text(self, text: str, label: str) -> str:
        return base64.b64encode(self.encrypt(text.encode(), label)).decode()

    def decrypt_text(self, sealed: str, label: str) -> str | None:
        try:
            plain = self.decrypt(base64.b64decode(sealed), label)
        except ValueError:
            return None
        return plain.decode() if plain else None

    def _key(self, salt: bytes) -> AESGCM:
        with self._lock:
            if salt not in self._keys:
                self._keys[salt] = AESGCM(Scrypt(salt, length=32, n=2**15, r=8, p=1).derive(self._passphrase))
            return self._keys[salt]
