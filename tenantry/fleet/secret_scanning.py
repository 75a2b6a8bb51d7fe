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

from tenantry.fleet.encoded_secrets import PLACEHOLDER, spellings_of, without_base64_of, without_private_keys
from tenantry.fleet.findings import Location
from tenantry.fleet.schema.values import VARIABLE_REFERENCE

_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_TOKEN_ID = r"@[A-Za-z][-_.A-Za-z0-9]{1,31}![A-Za-z][-_.A-Za-z0-9]{1,255}"

# Each starts with a fixed word or sign, so that a search takes time in proportion to the text.
_PROXMOX_PATTERNS = {
    "a Proxmox token": re.compile(rf"{_TOKEN_ID}={_UUID}"),
    "the secret of a Proxmox token": re.compile(rf"(?i)token[-_]?secret\\?[\"']?\s?[:=]\s?\\?[\"']?{_UUID}"),
    "a Proxmox ticket": re.compile(r"PVE(:|%3A)[^\s:]{3,80}(:|%3A)[0-9A-F]{8}(::|%3A%3A)"),
}
_ALL_PATTERNS = {
    **_PROXMOX_PATTERNS,
    "a private key": re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY-----"),
    "a URL with a password": re.compile(r"://[^\s/:@]{0,200}:[^\s/@]{1,200}@"),
    "a Kubernetes Secret": re.compile(r"(?m)^kind: *Secret *$"),
}
# These are for redaction only, and refuse no file.
_WHOLE_TICKET = re.compile(rf"{_PROXMOX_PATTERNS['a Proxmox ticket'].pattern}[A-Za-z0-9+/=%]*")
_TALOS_SECRET = re.compile(
    r"""(?i)((?:secret|token)[\\"']{0,3}: ?[\\"']{0,3})(?:[a-z0-9+/]{43}=|[a-z0-9]{6}\.[a-z0-9]{16}\b)"""
)
_SECRET_IF_ENCODED = re.compile(rf"PRIVATE KEY(?: BLOCK)?-----|{_TOKEN_ID}={_UUID}")
_SECRET_KEYS = re.compile(
    r"(?i)password|passphrase|(api|identity)?token|privatekey|presharedkey|clientsecret|auth"
)
# Under these keys the user chooses the names, so one such as `auth` is no sign of a secret.
_FREE_FORM_KEYS = ("labels", "annotations", "nodeLabels", "nodeAnnotations", "nodeSelector")
# A shorter password would be found by chance.
_MIN_SECRET_LENGTH = 8
_ENCODED = re.compile(r"[A-Za-z0-9+/]{11,}")
_MAX_BYTES_PER_FILE = 2**20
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
    unpacker = Unpacker(_MAX_BYTES_PER_FILE)

    @cache  # an alias repeats its text
    def kind_in(text: str) -> str | None:
        layers = unpacker.layers_of(text)
        return next(
            (kind for layer in layers for kind, pattern in _ALL_PATTERNS.items() if pattern.search(layer)),
            None,
        )

    for location, text in _strings_in(data):
        if kind := kind_in(text):
            yield location, kind
        elif (
            text
            and not re.fullmatch(VARIABLE_REFERENCE, text)
            and location
            and _SECRET_KEYS.fullmatch(str(location[-1]))
            and not {*location[-2:]} & {*_FREE_FORM_KEYS}
        ):
            yield location, "a secret"


def find_hypervisor_credentials(
    data: Any, known: Mapping[str, str], *, by_form: bool = True
) -> Iterator[str]:
    """Describes each hypervisor credential in the data.

    `known` maps the values that no pattern would recognise to their descriptions.
    """
    unpacker = Unpacker(_MAX_BYTES_PER_OBJECT)
    for location, text in _strings_in(data):
        for layer in unpacker.layers_of(text):
            yield from (
                what
                for secret, what in known.items()
                if len(secret) >= _MIN_SECRET_LENGTH and secret in layer
            )
            # A token's id and its secret are often under two keys.
            labelled = f"{location[-1]}: {layer}"
            yield from (
                what for what, pattern in _PROXMOX_PATTERNS.items() if by_form and pattern.search(labelled)
            )


def _strings_in(data: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(data, BaseModel):
        # A program that uses Tenantry as a library gives models in place of parsed files.
        for name, field in type(data).model_fields.items():
            if name in data.model_fields_set:
                yield from _strings_in(getattr(data, name), (*at, field.alias or name))
    elif isinstance(data, Mapping | list):
        for step, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _strings_in(value, (*at, step))
    elif isinstance(data, str):
        yield at, data


def redact_secrets(text: str, known: Iterable[str] = ()) -> str:
    """Replaces the known secrets, and everything that looks like a credential, with a placeholder."""
    secrets = sorted({each for each in known if len(each) >= _MIN_SECRET_LENGTH}, key=len, reverse=True)
    as_decoded = [each.encode(errors="surrogateescape").decode("latin-1") for each in secrets]

    def is_secret(decoded: str) -> bool:
        return any(each in decoded for each in as_decoded) or bool(_SECRET_IF_ENCODED.search(decoded))

    for secret in secrets:
        text = spellings_of(secret).sub(PLACEHOLDER, text)
    text = without_base64_of(is_secret, without_private_keys(text))
    for pattern in (_WHOLE_TICKET, *_ALL_PATTERNS.values()):
        text = pattern.sub(PLACEHOLDER, text)
    return _TALOS_SECRET.sub(rf"\1{PLACEHOLDER}", text)
