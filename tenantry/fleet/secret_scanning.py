"""Recognises credentials in text: those that should not be in Git, and those that reach a hypervisor."""

import base64
import binascii
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import BaseModel

from tenantry.fleet.encoded_secrets import (
    MIN_SECRET_LENGTH,
    PLACEHOLDER,
    spellings_of,
    without_base64_of,
    without_private_keys,
)
from tenantry.fleet.findings import Location
from tenantry.fleet.secret_placeholders import (
    documents_in,
    holds_only_placeholders,
    is_placeholder,
    starts_with_a_template,
)

_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_TOKEN_ID = r"@[A-Za-z][-_.A-Za-z0-9]{1,31}![A-Za-z][-_.A-Za-z0-9]{1,255}"

# Each starts with a fixed word or sign, so that a search takes time in proportion to the text.
_PROXMOX_PATTERNS = {
    "a Proxmox token": re.compile(rf"{_TOKEN_ID}={_UUID}"),
    "the secret of a Proxmox token": re.compile(rf"(?i)token[-_]?secret\\?[\"']?\s?[:=]\s?\\?[\"']?{_UUID}"),
    "a Proxmox ticket": re.compile(r"PVE(:|%3A)[^\s:]{3,80}(:|%3A)[0-9A-F]{8}(::|%3A%3A)"),
}
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY-----")
_URL_LOGIN = re.compile(r"://[^\s/:@]{0,200}:([^\s/@]{1,200})@")
_KUBERNETES_SECRET = re.compile(r"(?m)^kind: *Secret *$")
_ALL_PATTERNS = (*_PROXMOX_PATTERNS.values(), _PRIVATE_KEY, _URL_LOGIN, _KUBERNETES_SECRET)
# These are for redaction only, and refuse no file.
_AGE_KEY = re.compile(r"AGE-SECRET-KEY-[-A-Z0-9]{20,}")
_WHOLE_TICKET = re.compile(rf"{_PROXMOX_PATTERNS['a Proxmox ticket'].pattern}[A-Za-z0-9+/=%]*")
_TALOS_SECRET = re.compile(
    r"""(?i)((?:secret|token)[\\"']{0,3}: ?[\\"']{0,3})(?:[a-z0-9+/]{43}=|[a-z0-9]{6}\.[a-z0-9]{16}\b)"""
)
_SECRET_IF_ENCODED = re.compile(rf"PRIVATE KEY(?: BLOCK)?-----|{_TOKEN_ID}={_UUID}")
SECRET_KEYS = re.compile(
    r"(?i)password|passphrase|(api|identity)?token|privatekey|presharedkey|clientsecret|auth"
)
# Under these keys the user chooses the names, so one such as `auth` is no sign of a secret.
FREE_FORM_KEYS = ("labels", "annotations", "nodeLabels", "nodeAnnotations", "nodeSelector")
_ENCODED = re.compile(r"[A-Za-z0-9+/]{11,}")
MAX_BYTES_PER_FILE = 2**20
_MAX_BYTES_PER_OBJECT = 16 * 2**20
_MAX_GZIP_RATIO = 1032


class Unpacker:
    """Decodes base64 and gzip, as in a Helm release. Tenants write the input, so the work is bounded."""

    def __init__(self, max_bytes: int) -> None:
        self._budget = max_bytes

    def layers_of(self, text: str) -> Iterator[str]:
        """Yields the text, and then everything that can be decoded from it."""
        layers = [text]
        while layers:
            yield (layer := layers.pop())
            layers += filter(None, map(self._decode, _ENCODED.findall(layer) if self._budget > 0 else ()))

    def _decode(self, encoded: str) -> str | None:
        with suppress(binascii.Error, zlib.error, UnicodeDecodeError):
            raw = base64.b64decode(encoded + "==") if self._budget > 0 else b""
            if raw.startswith(b"\x1f\x8b"):
                # The budget is charged first, because an archive that fails halfway has cost as much.
                self._budget -= (allowed := min(self._budget, len(raw) * _MAX_GZIP_RATIO))
                raw = zlib.decompressobj(wbits=31).decompress(raw, allowed)
                self._budget += allowed
            self._budget -= len(raw)
            return raw.decode()
        return None


def find_inline_secrets(data: Any) -> Iterator[tuple[Location, str]]:
    """Yields each location in a file that holds a secret, with the kind of secret."""
    unpacker = Unpacker(MAX_BYTES_PER_FILE)

    @cache  # an alias repeats its text
    def kind_in(text: str) -> str | None:
        return next((kind for layer in unpacker.layers_of(text) for kind in _kinds_in(layer)), None)

    for location, text in strings_in(data):
        if kind := kind_in(text):
            yield location, kind
        elif (
            text
            and location
            and SECRET_KEYS.fullmatch(str(location[-1]))
            and not {*location[-2:]} & {*FREE_FORM_KEYS, "encryptedData"}
            and not is_placeholder(text)
        ):
            yield location, "a secret"


def _kinds_in(text: str) -> Iterator[str]:
    yield from (kind for kind, pattern in _PROXMOX_PATTERNS.items() if pattern.search(text))
    bodies = (text[each.end() : each.end() + 300] for each in _PRIVATE_KEY.finditer(text))
    if not all(map(starts_with_a_template, bodies)):
        yield "a private key"
    if not all(map(is_placeholder, _URL_LOGIN.findall(text))):
        yield "a URL with a password"
    if _KUBERNETES_SECRET.search(text) and not all(
        map(holds_only_placeholders, filter(_KUBERNETES_SECRET.search, documents_in(text)))
    ):
        yield "a Kubernetes Secret"


def find_hypervisor_credentials(
    data: Any, known: Mapping[str, str], *, by_form: bool = True
) -> Iterator[str]:
    """Describes each hypervisor credential in the data.

    `known` maps the values that no pattern would recognise to their descriptions.
    """
    unpacker = Unpacker(_MAX_BYTES_PER_OBJECT)
    for location, text in strings_in(data):
        for layer in unpacker.layers_of(text):
            yield from (
                what for secret, what in known.items() if len(secret) >= MIN_SECRET_LENGTH and secret in layer
            )
            # A token's id and its secret are often under two keys.
            labelled = f"{location[-1]}: {layer}"
            yield from (
                what for what, pattern in _PROXMOX_PATTERNS.items() if by_form and pattern.search(labelled)
            )


def strings_in(data: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(data, BaseModel):
        # A program that uses Tenantry as a library gives models in place of parsed files.
        for name, field in type(data).model_fields.items():
            if name in data.model_fields_set:
                yield from strings_in(getattr(data, name), (*at, field.alias or name))
    elif isinstance(data, Mapping | list):
        for step, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from strings_in(value, (*at, step))
    elif isinstance(data, str):
        yield at, data


def redact_secrets(text: str, known: Iterable[str] = ()) -> str:
    """Replaces the known secrets, and everything that looks like a credential, with a placeholder."""
    secrets = sorted({each for each in known if len(each) >= MIN_SECRET_LENGTH}, key=len, reverse=True)
    as_decoded = [each.encode(errors="surrogateescape").decode("latin-1") for each in secrets]

    def is_secret(decoded: str) -> bool:
        return any(each in decoded for each in as_decoded) or bool(_SECRET_IF_ENCODED.search(decoded))

    for secret in secrets:
        text = spellings_of(secret).sub(PLACEHOLDER, text)
    text = without_base64_of(is_secret, without_private_keys(text))
    for pattern in (_WHOLE_TICKET, _AGE_KEY, *_ALL_PATTERNS):
        text = pattern.sub(PLACEHOLDER, text)
    return _TALOS_SECRET.sub(rf"\1{PLACEHOLDER}", text)
