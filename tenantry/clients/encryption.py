"""Encrypts with a passphrase: AES-GCM, under a key from scrypt."""

import base64
import os
import threading

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

_SALT_BYTES, _NONCE_BYTES, _TAG_BYTES = 16, 12, 16


class Cipher:
    """Encrypts and decrypts under one passphrase. A ciphertext is the salt, the nonce, and AES-GCM's output.

    A key takes long to derive, so keys are cached by salt, and encryption reuses a salt that was seen before.
    """

    # How many bytes longer a ciphertext is than its plaintext.
    OVERHEAD = _SALT_BYTES + _NONCE_BYTES + _TAG_BYTES

    def __init__(self, passphrase: str) -> None:
        self._passphrase = passphrase.encode()
        self._keys: dict[bytes, AESGCM] = {}
        self._lock = threading.Lock()

    def encrypt(self, plain: bytes, label: str) -> bytes:
        """Encrypts with the label as associated data, so the result decrypts only under the same label."""
        salt, nonce = next(iter(self._keys), None) or os.urandom(_SALT_BYTES), os.urandom(_NONCE_BYTES)
        return salt + nonce + self._key(salt).encrypt(nonce, plain, label.encode())

    def decrypt(self, encrypted: bytes, label: str) -> bytes | None:
        """Returns the plaintext, or None if the passphrase or the label is wrong or the data is damaged."""
        salt, rest = encrypted[:_SALT_BYTES], encrypted[_SALT_BYTES:]
        try:
            return self._key(salt).decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], label.encode())
        except (InvalidTag, ValueError):
            return None

    def encrypt_text(self, text: str, label: str) -> str:
        """Encrypts a text, and returns it in Base64."""
        return base64.b64encode(self.encrypt(text.encode(), label)).decode()

    def decrypt_text(self, encrypted: str, label: str) -> str | None:
        """Reverses `encrypt_text`. Returns None if the text cannot be decrypted, or is empty."""
        try:
            plain = self.decrypt(base64.b64decode(encrypted), label)
        except ValueError:
            return None
        return plain.decode() if plain else None

    def _key(self, salt: bytes) -> AESGCM:
        with self._lock:
            if salt not in self._keys:
                self._keys[salt] = AESGCM(Scrypt(salt, length=32, n=2**15, r=8, p=1).derive(self._passphrase))
            return self._keys[salt]
