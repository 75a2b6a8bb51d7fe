"""Recognises credentials in text: those that should not be in Git, and those that reach a hypervisor."""

import base64
import binascii
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from tenantry.fleet.findings import Location
from tenantry.fleet.schema.values import VARIABLE_REFERENCE

_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_TOKEN_ID = r"@[A-Za-z][-_.A-Za-z0-9]{1,31}![A-Za-z][-_.A-Za-z0-9]{1,255}"

# Each starts with a fixed word or sign, so that a search takes time in proportion to the text.
_PROXMOX = {
    "a Proxmox token": re.compile(rf"{_TOKEN_ID}={_UUID}"),
    "the secret of a Proxmox token": re.compile(rf"(?i)token[-_]?secret\\?[\"']?\s?[:=]\s?\\?[\"']?{_UUID}"),
    "a Proxmox ticket": re.compile(r"PVE(:|%3A)[^\s:]{3,80}(:|%3A)[0-9A-F]{8}(::|%3A%3A)"),
}
_ANY = {
    **_PROXMOX,
    "a private key": re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY-----"),
    "a URL with a password": re.compile(r"://[^\s/:@]{0,200}:[^\s/@]{1,200}@"),
    "a Kubernetes Secret": re.compile(r"(?m)^kind: *Secret *$"),
}
_SECRET_KEYS = re.compile(
    r"(?i)password|passphrase|(api|identity)?token|privatekey|presharedkey|clientsecret|auth"
)
# Under these, the keys are the user's own words.
_FREE_KEYS = ("labels", "annotations", "nodeLabels", "nodeAnnotations", "nodeSelector")
# A shorter password would be found by chance.
_SHORTEST = 8
_ENCODED = re.compile(r"[A-Za-z0-9+/]{11,}")
_MOST_BYTES_OF_A_FILE = 2**20
_MOST_BYTES_OF_AN_OBJECT = 16 * 2**20
_GREATEST_RATIO = 1032


class Unpacker:
    """Opens base64 and gzip, as in a Helm release. A tenant writes what it opens, so the work has a bound."""

    def __init__(self, most_bytes: int) -> None:
        self._budget = most_bytes

    def layers_of(self, text: str) -> Iterator[str]:
        layers = [text]
        while layers:
            yield (layer := layers.pop())
            layers += filter(None, map(self._opened, _ENCODED.findall(layer) if self._budget > 0 else ()))

    def _opened(self, encoded: str) -> str | None:
        with suppress(binascii.Error, zlib.error, UnicodeDecodeError):
            raw = base64.b64decode(encoded + "==") if self._budget > 0 else b""
            if raw.startswith(b"\x1f\x8b"):
                # Paid beforehand, since one that fails halfway has cost as much.
                self._budget -= (allowed := min(self._budget, len(raw) * _GREATEST_RATIO))
                raw = zlib.decompressobj(wbits=31).decompress(raw, allowed)
                self._budget += allowed
            self._budget -= len(raw)
            return raw.decode()
        return None


def find_inline_secrets(data: Any) -> Iterator[tuple[Location, str]]:
    """Each place in a file that holds a secret, and what kind it is."""
    unpacker = Unpacker(_MOST_BYTES_OF_A_FILE)

    @cache  # an alias repeats its text
    def kind_in(text: str) -> str | None:
        layers = unpacker.layers_of(text)
        return next((kind for layer in layers for kind, form in _ANY.items() if form.search(layer)), None)

    for place, text in _strings_in(data):
        if kind := kind_in(text):
            yield place, kind
        elif (
            text
            and not re.fullmatch(VARIABLE_REFERENCE, text)
            and place
            and _SECRET_KEYS.fullmatch(str(place[-1]))
            and not {*place[-2:]} & {*_FREE_KEYS}
        ):
            yield place, "a secret"


def find_hypervisor_credentials(
    data: Any, known: Mapping[str, str], *, by_form: bool = True
) -> Iterator[str]:
    """What each credential in the data is. `known` has those that would not be recognised, by their value."""
    unpacker = Unpacker(_MOST_BYTES_OF_AN_OBJECT)
    for place, text in _strings_in(data):
        for layer in unpacker.layers_of(text):
            yield from (
                what for secret, what in known.items() if len(secret) >= _SHORTEST and secret in layer
            )
            # A token's id and its secret are often under two keys.
            labelled = f"{place[-1]}: {layer}"
            yield from (what for what, form in _PROXMOX.items() if by_form and form.search(labelled))


def _strings_in(data: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(data, Mapping | list):
        for step, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _strings_in(value, (*at, step))
    elif isinstance(data, str):
        yield at, data


def redact_secrets(text: str) -> str:
    for form in _ANY.values():
        text = form.sub("[secret]", text)
    return text
