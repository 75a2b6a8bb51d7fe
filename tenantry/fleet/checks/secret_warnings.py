"""Warns of likely secrets in the files, and of references to secrets that would not do what they seem to."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from tenantry.fleet import likely_secrets
from tenantry.fleet.document import Document
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location
from tenantry.fleet.secret_placeholders import is_placeholder
from tenantry.fleet.secret_references import KEY, is_reference
from tenantry.fleet.secret_scanning import SECRET_KEYS, strings_in

_REFERENCE_IN_TEXT = re.compile(rf"""\{{\s*["']?{re.escape(KEY)}["']?\s*:|(?m:^\s*{re.escape(KEY)}: )""")


def of_tenant_file(document: Document) -> Iterator[Finding]:
    return _warnings(document, document.data, ())


def of_defaults(fleet_document: Document) -> Iterator[Finding]:
    return _warnings(fleet_document, fleet_document.data.get("defaults"), ("defaults",))


def _warnings(document: Document, data: Any, parent: Location) -> Iterator[Finding]:
    found = chain(
        _likely_secrets(data), _placeholders_in_patches(data), _references_in_text(data), _unencoded(data)
    )
    return (document.finding((*parent, *at), message) for at, message in islice(found, MAX_PER_FILE))


def _likely_secrets(data: Any) -> Iterator[tuple[Location, str]]:
    for location, kind in likely_secrets.find(data):
        problem = f"this seems to hold {kind}, which would be in clear in Git and in the state"
        whole = "entry, whose secret holds any NAME= too" if isinstance(location[-1], int) else "value"
        yield location, f"{problem}; change it, and write {{{KEY}: NAME}} in the place of the whole {whole}"


def _placeholders_in_patches(data: Any) -> Iterator[tuple[Location, str]]:
    for location, text in strings_in(data):
        is_in_a_patch = "patches" in location[:3] and location[0] != "addOns"
        # The checks of patches warn of ${VARIABLE}, wherever it is.
        if (
            is_in_a_patch
            and SECRET_KEYS.fullmatch(str(location[-1]))
            and "${" not in text
            and is_placeholder(text)
        ):
            yield location, f"nothing fills this in or decrypts it for a node; write {{{KEY}: NAME}}"


def _references_in_text(data: Any) -> Iterator[tuple[Location, str]]:
    for location, text in strings_in(data):
        # A patch that is written as text is parsed, so its references count.
        if KEY in text and location[-2:-1] != ("patches",) and _REFERENCE_IN_TEXT.search(text):
            problem = f"{KEY} is not filled in inside a text, which goes to the cluster as it is"
            yield location, f"{problem}; write {{{KEY}: NAME}}, unquoted, in the place of the whole text"


def _unencoded(data: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(data, dict) and data.get("kind") == "Secret" and isinstance(data.get("data"), dict):
        for key, value in data["data"].items():
            if is_reference(value):
                problem = "Kubernetes decodes `data` from base64"
                yield (*at, "data", key), f"{problem}; unless the secret is in base64, use `stringData`"
    elif isinstance(data, dict | list):
        for step, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _unencoded(value, (*at, step))
