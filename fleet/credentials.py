"""Recognises credentials in text: those that should not be in Git, and those that reach a hypervisor."""

import base64
import binascii
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from fleet.document import Location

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
_MOST_UNPACKED_BYTES = 16 * 2**20


def written_inline(data: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    """Each place in a file that holds a secret, and what kind it is."""
    for place, text in strings_in(data, at):
        kinds = (kind for layer in layers_of(text) for kind, form in _ANY.items() if form.search(layer))
        if kind := next(kinds, None):
            yield place, kind
        elif text and place and _SECRET_KEYS.fullmatch(str(place[-1])) and not {*place[-2:]} & {*_FREE_KEYS}:
            yield place, "a secret"


def of_a_hypervisor(data: Any, known: Mapping[str, str]) -> Iterator[str]:
    """What each credential in the data is. `known` has those that would not be recognised, by their value."""
    for place, text in strings_in(data):
        for layer in layers_of(text):
            yield from (
                what for secret, what in known.items() if len(secret) >= _SHORTEST and secret in layer
            )
            # A token's id and its secret are often under two keys.
            labelled = f"{place[-1]}: {layer}"
            yield from (what for what, form in _PROXMOX.items() if form.search(labelled))


def strings_in(data: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(data, Mapping | list):
        for step, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from strings_in(value, (*at, step))
    elif isinstance(data, str):
        yield at, data


def layers_of(text: str) -> Iterator[str]:
    """The text, and whatever base64 or gzip in it unpacks to. A Helm release is three layers deep."""
    layers, budget = [text], _MOST_UNPACKED_BYTES
    while layers:
        yield (layer := layers.pop())
        for encoded in _ENCODED.findall(layer):
            if budget <= 0:
                break
            with suppress(binascii.Error, zlib.error, UnicodeDecodeError):
                raw = base64.b64decode(encoded + "==")
                if raw.startswith(b"\x1f\x8b"):
                    raw = zlib.decompressobj(wbits=31).decompress(raw, budget)
                budget -= len(raw)
                layers.append(raw.decode())


def without_secrets(text: str) -> str:
    for form in _ANY.values():
        text = form.sub("[secret]", text)
    return text
