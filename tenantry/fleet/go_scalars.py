"""What a plain YAML scalar means to sigs.k8s.io/yaml, the library with which Helm and kubectl read files."""

import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in {True: "y yes true on", False: "n no false off", None: "~ null"}.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGERS = {
    16: re.compile(r"([-+]?)0[xX]0*([0-9a-fA-F]{1,16})"),
    8: re.compile(r"([-+]?)0[oO]?0*([0-7]{1,22})"),
    2: re.compile(r"([-+]?)0[bB]0*([01]{1,64})"),
    10: re.compile(r"([-+]?)(0|[1-9][0-9]{0,19})"),
}
_SIGN_AFTER_PREFIX = re.compile(r"\A0b([-+])")
_FRACTION = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_INNER_UNDERSCORE = re.compile(r"(?<=[0-9])_(?=[0-9])")
_LARGEST_FLOAT32 = 3.4028234663852886e38


def value_of(text: str) -> Scalar:
    """Returns the value of unquoted text. A date stays text, and `.inf` and `.nan` are not finite."""
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    digits = _INNER_UNDERSCORE.sub("", text) if text[0] == "." else text.replace("_", "")
    if (whole := _integer(digits)) is not None:
        return whole
    return float(digits) if _FRACTION.fullmatch(digits) and math.isfinite(float(digits)) else text


def key_of(value: Scalar) -> str | None:
    """Returns the key that a value becomes in JSON, or None if the library refuses it as a key."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _as_float32(value) if abs(value) <= _LARGEST_FLOAT32 else None
    return None if value is None or (isinstance(value, int) and value >= 2**63) else str(value)


def _integer(digits: str) -> int | None:
    digits = _SIGN_AFTER_PREFIX.sub(r"\g<1>0b", digits)
    for base, pattern in _INTEGERS.items():
        if found := pattern.fullmatch(digits):
            number = int(found[1] + found[2], base)
            # Only a number without a sign may be an unsigned one.
            return number if -(2**63) <= number < (2**63 if found[1] else 2**64) else None
    return None


def _as_float32(number: float) -> str:
    """Formats a number as Go's `strconv.FormatFloat(number, 'g', -1, 32)` does."""

    def rounded(value: float) -> float:
        return float(struct.unpack("f", struct.pack("f", value))[0])

    candidates = (f"{rounded(number):.{places}e}" for places in range(9))
    shortest = next(each for each in candidates if rounded(float(each)) == rounded(number))
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
