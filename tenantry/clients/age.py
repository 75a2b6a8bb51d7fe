"""Encrypts streams in age's format (age-encryption.org/v1), with keys or with a passphrase.

pyrage does the work for keys. With a passphrase it takes only whole messages, and the `age` program reads a
passphrase only from a terminal. A tenant decides how large its etcd is, so that case is streamed here.
"""

import base64
import hmac
import os
import re
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import count
from typing import IO, Self, cast

import pyrage
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from tenantry.fleet.errors import InputError

FIRST_LINE = b"age-encryption.org/v1\n"
PASSPHRASE_START = FIRST_LINE + b"-> scrypt "

_PASSPHRASE_HEADER = re.compile(
    rb"(?P<signed>age-encryption\.org/v1\n"
    rb"-> scrypt (?P<salt>[A-Za-z0-9+/]{22}) (?P<work>[1-9]\d?)\n"
    rb"(?P<key>[A-Za-z0-9+/]{43})\n"
    rb"---) (?P<mac>[A-Za-z0-9+/]{43})\n"
)
# scrypt takes 2^N KiB of memory, and a controller takes several backups at once. The program writes 18.
_WORK_FACTOR, _MOST_WORK = 16, 20
_CHUNK_BYTES, _TAG_BYTES, _RANDOM_BYTES = 64 * 1024, 16, 16
_ZERO_NONCE = bytes(12)


class DecryptionError(Exception):
    """The file is damaged, or of another key or passphrase."""


class Keys:
    """Holds the keys of a file from `age-keygen`. The first encrypts, and any of them decrypts."""

    def __init__(self, text: str, source: str) -> None:
        lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
        try:
            self._identities = list(map(pyrage.x25519.Identity.from_str, lines))
        except pyrage.IdentityError:
            self._identities = []
        if not self._identities:
            raise InputError(
                f"Cannot use {source}: it must hold only comments and private keys that start with "
                "AGE-SECRET-KEY-1, as `age-keygen` writes them."
            )

    def encrypt(self, plain: IO[bytes], encrypted: IO[bytes]) -> None:
        with _CheckedWriter(encrypted) as writer:
            pyrage.encrypt_io(_buffered(plain), _buffered(writer), [self._identities[0].to_public()])

    def decrypt(self, encrypted: IO[bytes], plain: IO[bytes]) -> None:
        try:
            pyrage.decrypt_io(_buffered(encrypted), _buffered(plain), self._identities)
        except (pyrage.DecryptError, OSError) as error:
            # pyrage reports a damaged chunk as an OSError, and gives no number with it.
            if isinstance(error, OSError) and error.errno:
                raise
            raise DecryptionError from None


class _CheckedWriter:
    """Raises the error of any write when its block ends. pyrage ignores that of its last one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self._error = error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error


class Passphrase:
    """Encrypts as `age --passphrase` does."""

    def __init__(self, text: str) -> None:
        self._text = text.encode()

    def encrypt(self, plain: IO[bytes], encrypted: IO[bytes]) -> None:
        file_key, salt, nonce = (os.urandom(_RANDOM_BYTES) for _ in range(3))
        wrapped = self._wrapper(salt, _WORK_FACTOR).encrypt(_ZERO_NONCE, file_key, None)
        header = b"%b%b %d\n%b\n---" % (PASSPHRASE_START, _encode(salt), _WORK_FACTOR, _encode(wrapped))
        encrypted.write(b"%b %b\n%b" % (header, _encode(_mac(file_key, header)), nonce))
        cipher = _payload_cipher(file_key, nonce)
        for chunk_nonce, chunk in _chunks(plain, _CHUNK_BYTES):
            encrypted.write(cipher.encrypt(chunk_nonce, chunk, None))

    def decrypt(self, encrypted: IO[bytes], plain: IO[bytes]) -> None:
        header = _PASSPHRASE_HEADER.fullmatch(b"".join(encrypted.readline(100) for _ in range(4)))
        if header is None or int(header["work"]) > _MOST_WORK:
            raise DecryptionError
        try:
            wrapper = self._wrapper(_decode(header["salt"]), int(header["work"]))
            file_key = wrapper.decrypt(_ZERO_NONCE, _decode(header["key"]), None)
            if not hmac.compare_digest(_encode(_mac(file_key, header["signed"])), header["mac"]):
                raise DecryptionError
            cipher = _payload_cipher(file_key, encrypted.read(_RANDOM_BYTES))
            for chunk_nonce, chunk in _chunks(encrypted, _CHUNK_BYTES + _TAG_BYTES):
                plain.write(cipher.decrypt(chunk_nonce, chunk, None))
        except InvalidTag:
            raise DecryptionError from None

    def _wrapper(self, salt: bytes, work: int) -> ChaCha20Poly1305:
        scrypt = Scrypt(b"age-encryption.org/v1/scrypt" + salt, length=32, n=2**work, r=8, p=1)
        return ChaCha20Poly1305(scrypt.derive(self._text))


def _chunks(source: IO[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    """Yields each chunk with its nonce, which binds it to its position and to whether it is the last."""
    chunk = source.read(size)
    for index in count():
        following = source.read(size)
        yield index.to_bytes(11, "big") + bytes([not following]), chunk
        if not following:
            return
        chunk = following


def _mac(file_key: bytes, header: bytes) -> bytes:
    return hmac.digest(HKDF(SHA256(), 32, None, b"header").derive(file_key), header, "sha256")


def _payload_cipher(file_key: bytes, nonce: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(HKDF(SHA256(), 32, nonce, b"payload").derive(file_key))


def _encode(raw: bytes) -> bytes:
    return base64.b64encode(raw).rstrip(b"=")


def _decode(text: bytes) -> bytes:
    return base64.b64decode(text + b"==")


def _buffered(file: IO[bytes] | _CheckedWriter) -> BufferedIOBase:
    return cast(BufferedIOBase, file)
