"""Looks up the secrets that the files refer to."""

import glob
import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.secret_templates import PLACEHOLDER, SecretTemplate
from tenantry.fleet.schema.values import SecretRef


def resolve(reference: SecretRef, purpose: str) -> str:
    """Reads a secret from its variable or file. `purpose` names it in an error."""
    if reference.file is None:
        value = os.environ.get(reference.env or "", "")
    else:
        try:
            raw = reference.file.read_bytes()
            # PowerShell writes UTF-16, and Notepad may put a BOM before UTF-8. Nothing is guessed beyond
            # that: the same bytes must always give the same passphrase.
            value = raw.decode("utf-16" if raw.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not text"
            raise InputError(f"Cannot read {purpose} from {reference}: {reason}.") from None
    if not (value := value.rstrip("\r\n")):
        raise InputError(f"Cannot read {purpose} from {reference}: it is empty or not set.")
    return value


def resolve_all(variables: Mapping[str, str | SecretRef | None]) -> dict[str, str]:
    """Resolves the secrets among some environment variables.

    An empty value stands for a variable that must not be set.
    """
    return {
        name: resolve(value, "a secret") if isinstance(value, SecretRef) else value or ""
        for name, value in variables.items()
    }


def expand(places: Iterable[SecretTemplate | SecretRef]) -> Iterator[SecretRef]:
    """Replaces each template with every variable or file that fits it, even one that no tenant uses."""
    for place in places:
        if isinstance(place, SecretRef):
            yield place
        elif place.env:
            yield from filter(
                place.covers, (SecretRef.model_construct(env=name) for name in list(os.environ))
            )
        else:
            pattern = PLACEHOLDER.sub("*", glob.escape(str(place.file)))
            paths = map(Path, glob.glob(pattern))  # noqa: PTH207 (Path.glob takes no absolute pattern)
            yield from filter(place.covers, (SecretRef.model_construct(file=path) for path in paths))
