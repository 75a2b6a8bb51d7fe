"""Finds values that are probably secrets, by a known form or by the name that they have.

These are guesses, and files that hold such values were always accepted, so they give warnings.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel

from tenantry.fleet.findings import Location
from tenantry.fleet.secret_placeholders import is_placeholder
from tenantry.fleet.secret_references import is_reference
from tenantry.fleet.secret_scanning import FREE_FORM_KEYS, MAX_BYTES_PER_FILE, Unpacker

_FORMS = {
    "a Tailscale key": r"tskey-[-A-Za-z0-9]{12}",
    "an age key": r"AGE-SECRET-KEY-[-A-Z0-9]{20}",
    "a private key": r"BEGIN PGP PRIVATE KEY BLOCK|PuTTY-User-Key-File-",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}",
    "a GitLab token": r"gl(?:pat|rt|dt)-[-\w]{20}",
    "a Docker Hub token": r"dckr_pat_[-\w]{20}",
    "a Vault token": r"hv[sb]\.[-\w]{24}",
    "a Google API key": r"AIza[-\w]{35}",
    "a Slack token or webhook": r"xox[abprs]-[-A-Za-z0-9]{10}|hooks\.slack\.com/services/T\w+/B\w+/\w{20}",
    "a signed token": r"eyJ[-\w]{10,200}\.eyJ[-\w]{10}",
    "a bearer token": r"Bearer [-\w.~+/]{20}",
}
_FORM = re.compile(rf"\b(?:{'|'.join(f'({pattern})' for pattern in _FORMS.values())})")
# As in an environment, a flag, a query, INI, YAML or JSON. The value is not consumed: it may hold another.
_ASSIGNMENT = re.compile(
    r"""(?<![-\w.])([-\w.]{1,80}+)\\?["']? ?(?:=|:(?=[ "\\])) ?\\?["']?(?=([^\n]{1,200}))"""
)
_WORD = re.compile(r"""[^\s"'\\,;&]*""")
# In a text, these start a variable, a command, a collection, an alias, a tag or a comment.
_NOT_A_VALUE = ("$", "{", "[", "<", "*", "!", "#", "`", "ENC[")
_PART_OF_A_SECRETS_NAME = re.compile(r"(?i)pass|pwd|token|psk|key|secret|auth")

_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|token|psk|(api|auth|license|private|preshared|encryption|master|account)key"
    r"|secretaccesskey|(client|cookie|jwt|shared|session|api|app)secret)\Z"
)
# A short word counts only by itself: `DB_PASS`, but not `bypass`.
_SHORT_SECRET_NAME = re.compile(r"(?:\A|[-_.])(?i:pass|pwd)\Z|[a-z]Pass\Z")
# As often as not, these hold the name of a Secret or of one of its keys.
_AMBIGUOUS_NAME = re.compile(r"(secret|secretkey|accesskey|auth)\Z")
_SETTING_NAME = re.compile(r"existing|use(?!r)|enable|disable|auto|create|generate|mount|require|allow|skip")
_SETTING_VALUE = re.compile(r"(?i)true|false|yes|no|on|off|none|null|~|[|>][-+]?|[/.][\w./-]*|<.*>")
_RANDOM = re.compile(r"[0-9a-f]{32,}|(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])\S{16,}")
_SHORTEST = 4
_LONGEST_NAME = 200


def find(data: Any) -> Iterator[tuple[Location, str]]:
    """Yields each location whose value looks like a secret, with the kind of secret."""
    unpacker = Unpacker(MAX_BYTES_PER_FILE)

    @cache  # an alias repeats its text
    def kind_in(text: str) -> str | None:
        return next(filter(None, map(_kind_in, unpacker.layers_of(text))), None)

    for location, name, text in _named_values(data):
        is_named_freely = {*location[-2:-1]} & {*FREE_FORM_KEYS, "encryptedData"}
        if kind := kind_in(text) or (not is_named_freely and _kind_by_name(name, text)):
            yield location, kind


def _named_values(data: Any, at: Location = (), name: str = "") -> Iterator[tuple[Location, str, str]]:
    """Yields each text or number with its name: its key, or the `name` beside its `value`."""
    if isinstance(data, BaseModel):
        fields = type(data).model_fields
        data = {fields[each].alias or each: getattr(data, each) for each in data.model_fields_set}
    if isinstance(data, Mapping) and not is_reference(data):
        for key, value in data.items():
            beside = data.get("name") if key == "value" else None
            yield from _named_values(value, (*at, key), beside if isinstance(beside, str) else str(key))
    elif isinstance(data, list):
        for index, value in enumerate(data):
            yield from _named_values(value, (*at, index))
    elif isinstance(data, str | int) and not isinstance(data, bool):
        yield at, name, str(data)


def _kind_in(text: str) -> str | None:
    if found := _FORM.search(text):
        return list(_FORMS)[(found.lastindex or 1) - 1]
    if not _PART_OF_A_SECRETS_NAME.search(text):
        return None
    assigned = (
        _kind_by_name(name, _WORD.findall(rest)[0])
        for name, rest in _ASSIGNMENT.findall(text)
        if not rest.startswith(_NOT_A_VALUE)
    )
    return next(filter(None, assigned), None)


def _kind_by_name(name: str, value: str) -> str | None:
    if len(value) < _SHORTEST or len(name) > _LONGEST_NAME:
        return None
    letters = re.sub(r"[^a-z0-9]", "", name.lower())
    is_secret = (
        _SECRET_NAME.search(letters)
        or _SHORT_SECRET_NAME.search(name)
        or (_AMBIGUOUS_NAME.search(letters) and _RANDOM.fullmatch(value))
    )
    if not is_secret or _SETTING_NAME.match(letters) or _SETTING_VALUE.fullmatch(value):
        return None
    return None if is_placeholder(value) else "a password or a key"
