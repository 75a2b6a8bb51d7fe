"""Finds secrets in the forms that tools print them in: PEM blocks, base64 and escapes.

Tenants write some of the text, so each function takes time in proportion to its size.
"""

import binascii
import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

PLACEHOLDER = "[secret]"
# A shorter password would be found by chance.
MIN_SECRET_LENGTH = 8

# Less of a secret's start gives little away, and may be an ordinary word.
_SHORTEST_START = 12
_ESCAPED_BY_GO = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}

_SPACE = r"(?:[ +]|%20)"
_PEM_MARKER = re.compile(
    rf"-----(BEGIN|END){_SPACE}(?:[A-Z0-9]{{1,12}}{_SPACE}){{0,3}}PRIVATE{_SPACE}KEY(?:{_SPACE}BLOCK)?-----"
)
# More than the PEM of an RSA key of 8192 bits takes, even if it is indented or escaped.
_LONGEST_KEY = 16_384
# A line of a key's body, or a word. An escaped line break is neither.
_PEM_TOKEN = re.compile(r"\\[nrt]|((?:[A-Za-z0-9+/=]|%[0-9A-Fa-f]{2})++)")
_SHORTEST_LINE = 24

_DIGIT = r"[A-Za-z0-9+/_-]"
_LINE_BREAK = r"(?:\r?\n|(?:\\{1,4}r)?\\{1,4}n)[ \t]{0,40}+"
_BASE64 = re.compile(
    rf"\\[nrt]|((?:(?:(?:{_DIGIT}{{76}}|{_DIGIT}{{64}}){_LINE_BREAK})+{_DIGIT}++"
    rf"|(?:{_DIGIT}|%2[BbFf]){{11,}}+)(?:=|%3[Dd]){{0,2}})"
)
_NOT_A_DIGIT = re.compile(r"\\++[nr]|\s|=|%3[Dd]")
_URL_SAFE = str.maketrans("-_", "+/")
# A key is in base64 in a kubeconfig, and that is in base64 in a Secret.
_LAYERS = 2


def without_values(values: Iterable[str], text: str) -> str:
    """Replaces each value, also escaped or in base64, and each line of one that has several.

    A short value is replaced only where it is a whole word. A long one is also replaced where a line was cut
    short in the middle of it.
    """
    if not (whole := {each.strip() for each in values} - {""}):
        return text
    lines = {line.strip() for each in whole for line in each.splitlines()}
    long = sorted((each for each in whole | lines if len(each) >= MIN_SECRET_LENGTH), key=len, reverse=True)
    as_bytes = [each.encode(errors="surrogateescape") for each in long]
    spellings = dict.fromkeys(
        spelling
        for value, raw in zip(long, as_bytes, strict=True)
        for spelling in (
            *_in_json(value),
            value,
            " ".join(value.split()),
            quote(raw, safe=""),
            quote_plus(raw),
        )
    )
    for spelling in spellings:
        text = text.replace(spelling, PLACEHOLDER)
    for spelling in spellings:
        text = _without_start_of(spelling, text)
    for value in whole.difference(long):
        if value in text:
            text = re.sub(rf"(?<![-\w\[]){re.escape(value)}(?![-\w])", PLACEHOLDER, text)
        # This is how a Secret's data has it.
        if (encoded := b64encode(value.encode(errors="surrogateescape")).decode()) in text:
            text = re.sub(rf"(?<![\w+/\[]){re.escape(encoded)}(?![\w+/=])", PLACEHOLDER, text)
    if not long:
        return text
    as_decoded = [each.decode("latin-1") for each in as_bytes]
    return without_base64_of(lambda decoded: any(each in decoded for each in as_decoded), text)


def _in_json(value: str) -> list[str]:
    """Returns the value as Python and Go write it in JSON, and as an error that quotes such JSON has it."""
    as_it_is, in_ascii = (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True))
    once = [as_it_is, in_ascii, as_it_is.translate(_ESCAPED_BY_GO)]
    twice = [json.dumps(each, ensure_ascii=False)[1:-1] for each in once]
    return list(dict.fromkeys([*twice, *once]))


def _without_start_of(value: str, text: str) -> str:
    """Replaces the start of a value where a line ends with it."""
    if (start := value[:_SHORTEST_START]) not in text:
        return text

    def replacement(found: re.Match[str]) -> str:
        return PLACEHOLDER if value.startswith(found[0]) else found[0]

    return re.sub(rf"{re.escape(start)}.*", replacement, text)


def without_private_keys(text: str) -> str:
    """Replaces each PEM private key, also one that has lost its start or its end."""
    markers = list(_PEM_MARKER.finditer(text))
    parts, done = [], 0
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker.start() < done:
            continue
        start, end, limit = marker.start(), marker.end(), following.start() if following else len(text)
        if marker[1] == "END":
            start = _edge_of_body(_tokens(text, done, start)[::-1], start, side=0)
        elif following and following[1] == "END" and limit - end <= _LONGEST_KEY:
            end = following.end()
        else:
            end = _edge_of_body(_tokens(text, end, limit), end, side=1)
        parts += [text[done:start], PLACEHOLDER]
        done = end
    return "".join([*parts, text[done:]])


def _tokens(text: str, start: int, end: int) -> list[re.Match[str]]:
    # A plus by itself marks a line in a diff.
    return [each for each in _PEM_TOKEN.finditer(text, start, end) if each[1] not in (None, "+")]


def _edge_of_body(tokens: list[re.Match[str]], marker: int, side: int) -> int:
    """Returns how far a key's body reaches from its one marker. The tokens lead away from the marker.

    Its lines are long, but for the last and the one that was cut. A word may be taken for one of those.
    """
    edge = marker
    for index, token in enumerate(tokens):
        is_short = len(token[1]) < _SHORTEST_LINE
        is_last_line = side == 0 and index == 0
        if is_short and not is_last_line and _is_word(token[1]):
            break
        edge = token.span()[side]
        if is_short and not is_last_line:
            break
    return edge


def _is_word(token: str) -> bool:
    return token.isalpha() and (token.islower() or token.istitle())


def without_base64_of(is_secret: Callable[[str], bool], text: str) -> str:
    """Replaces each run of base64 that holds a secret. `is_secret` gets its bytes as Latin-1."""

    def holds_a_secret(run: str | None, layers: int) -> bool:
        return any(
            is_secret(decoded)
            or (layers > 1 and any(holds_a_secret(inner, layers - 1) for inner in _BASE64.findall(decoded)))
            for decoded in (_decodings(run) if run else ())
        )

    return _BASE64.sub(lambda found: PLACEHOLDER if holds_a_secret(found[1], _LAYERS) else found[0], text)


def _decodings(run: str) -> Iterator[str]:
    """Yields what the run stands for at each alignment, since it may have lost its start or gained a word."""
    digits = unquote(_NOT_A_DIGIT.sub("", run)).translate(_URL_SAFE)
    for offset in range(4):
        part = digits[offset:]
        yield binascii.a2b_base64(part + "A" * (-len(part) % 4)).decode("latin-1")


@lru_cache(256)
def spellings_of(secret: str) -> re.Pattern[str]:
    """Returns a pattern for the secret, in which any character may be escaped as in a URL or in JSON."""

    def spellings(character: str) -> str:
        percent = "".join(f"%{byte:02x}" for byte in character.encode(errors="surrogateescape"))
        literal = dict.fromkeys(
            [json.dumps(character)[1:-1], character, "+" if character == " " else character]
        )
        return f"(?:(?i:{percent})|{'|'.join(map(re.escape, literal))})"

    return re.compile("|".join([*map(re.escape, _in_json(secret)), "".join(map(spellings, secret))]))
