"""A tenant's SOPS file, stacks/secrets/TENANT.yaml, as far as it can be read without the key.

The tenant writes all of it, the metadata too. That could make `sops` dial a server with the runner's cloud
credentials, or leave values out of the MAC. So `sops` never gets the file, only the parts that are allowed.

The MAC covers the values joined end to end, and no key. Only encryption ties a value to its key, which is
why `tenant` must be encrypted like the rest.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.document import Document
from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.schema.secrets import SECRET_NAME, SECRET_NAME_RULE

FOLDER = "secrets"
# The key whose value is the name of the tenant that the file is for.
OWNER = "tenant"

_METADATA = "sops"
_ENCRYPTED = re.compile(r"ENC\[AES256_GCM,data:[\w+/=]+,iv:[\w+/=]+,tag:[\w+/=]+,type:(\w+)\]", re.ASCII)
_PASSED_ON = ("lastmodified", "mac", "version")
# These choose which values are encrypted. All must be, so only the rule that SOPS has by default may stay.
_SELECTORS = tuple(
    f"{prefix}encrypted_{rule}" for prefix in ("", "un") for rule in ("suffix", "regex", "comment_regex")
)
_CLEAR_SUFFIX = "_unencrypted"
_DEFAULT_SELECTOR = ("unencrypted_suffix", _CLEAR_SUFFIX)
_ENCRYPT = "encrypt the file with `sops encrypt --in-place --age RECIPIENT`"
_CHANGE_IT = ". If it is a secret, change it too"


def problems(document: Document, tenant: str) -> Iterator[Finding]:
    """Yields what keeps the file from being opened. None quotes a value, which may be in clear."""
    data = document.data
    if not (isinstance(data, dict) and isinstance(data.get(_METADATA), dict)):
        yield document.finding((), f"this is not a SOPS file; change any secret in it, and {_ENCRYPT}")
        return
    # The other remedies would do harm here: `sops edit` keeps the rule, and would write a secret in clear.
    for key, rule in data[_METADATA].items():
        if key in _SELECTORS and rule and (key, rule) != _DEFAULT_SELECTOR:
            yield document.finding(
                (_METADATA, key),
                "this leaves values in clear, and every value must be encrypted; change any secret that it "
                "has in clear, and make the file anew without this rule, which may come from .sops.yaml. "
                f"It needs `{OWNER}: {tenant}`, and each secret as a text under a key at the top",
            )
            return
    if OWNER not in data:
        yield document.finding((), f"it names no tenant; add `{OWNER}: {tenant}` with `sops edit`")
    for location, message in (*_metadata_problems(data[_METADATA]), *_value_problems(data)):
        yield document.finding(location, message)


def ciphertexts(document: Document | None) -> dict[str, str]:
    """Returns the encrypted text of each secret, by name."""
    data = document.data if document and isinstance(document.data, dict) else {}
    return {name: value for name, value in data.items() if name not in (OWNER, _METADATA)}


def for_sops(document: Document) -> str:
    """Returns a file that has no problems as JSON for `sops`, with no metadata but age's and the MAC."""
    metadata = document.data[_METADATA]
    stanzas = [{"recipient": each["recipient"], "enc": each["enc"]} for each in metadata["age"]]
    return json.dumps({**document.data, _METADATA: {"age": stanzas, **{k: metadata[k] for k in _PASSED_ON}}})


def _metadata_problems(metadata: dict[str, Any]) -> Iterator[tuple[Location, str]]:
    for key, value in metadata.items():
        # Earlier versions of SOPS write an empty list for each type of key that is not used.
        if key in ("age", *_PASSED_ON, *_SELECTORS) or not value:
            continue
        if key == "mac_only_encrypted":
            yield (_METADATA, key), "the MAC must cover every value; encrypt the file again without this"
        else:
            yield (_METADATA, key), "only age keys are allowed, in one group; encrypt the file for age alone"
    stanzas = metadata.get("age")
    if not (
        stanzas
        and isinstance(stanzas, list)
        and all(_has_texts(each, "recipient", "enc") for each in stanzas)
    ):
        yield (_METADATA, "age"), f"it has no age key that can be read; decrypt it, and {_ENCRYPT}"
    if not _has_texts(metadata, *_PASSED_ON):
        yield (_METADATA,), f"it lacks one of {', '.join(_PASSED_ON)}; restore the file as `sops` wrote it"


def _has_texts(mapping: object, *keys: str) -> bool:
    return isinstance(mapping, dict) and all(isinstance(mapping.get(key), str) for key in keys)


def _value_problems(data: dict[str, Any]) -> Iterator[tuple[Location, str]]:
    for name, value in data.items():
        if name == _METADATA:
            continue
        encrypted = _ENCRYPTED.fullmatch(value) if isinstance(value, str) else None
        if not re.fullmatch(SECRET_NAME, name):
            yield (name,), f"this key is not {SECRET_NAME_RULE}; rename it with `sops edit`"
        elif isinstance(value, dict | list):
            yield (name,), "a secret is one text; give each a key at the top of the file, with `sops edit`"
        elif value in (None, ""):
            yield (name,), "is empty; fill it in or remove it, with `sops edit`"
        elif name.endswith(_CLEAR_SUFFIX):
            yield (
                (name,),
                f"is not encrypted, because of its key's end; rename it with `sops edit`{_CHANGE_IT}",
            )
        elif not encrypted:
            yield (name,), f"is not encrypted; take this line out, and add it with `sops edit`{_CHANGE_IT}"
        elif encrypted[1] != "str":
            # SOPS has read it as a number, a boolean or a date, and kept none of its spelling.
            yield (name,), "is not text; put it in quotes, with `sops edit`"
