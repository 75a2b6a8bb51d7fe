"""Machine config patches that refer to secrets. Each patch is one JSON document, as the roster stores it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence

from tenantry.fleet.secret_references import KEY, names_in, replaced

# JSON may hold these as they are, but talosctl reads it as YAML, which refuses or folds them.
_SPECIAL_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def names(patches: Sequence[str]) -> set[str]:
    """Returns the names of the secrets that the patches refer to."""
    return names_in([json.loads(text) for text in patches if KEY in text])


def with_revisions(patches: Sequence[str], revisions: Mapping[str, int]) -> list[str]:
    """Adds its revision to the reference of each secret that has changed.

    A change of value is then a change of the patch, which the roster and the preview treat like any other.
    """
    return _replacing(
        patches, lambda name: {KEY: name, "revision": revisions[name]} if name in revisions else {KEY: name}
    )


def with_values(patches: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Returns the patches as talosctl gets them."""
    return _replacing(patches, values.__getitem__)


def _replacing(patches: Sequence[str], by: Callable[[str], object]) -> list[str]:
    def rewritten(text: str) -> str:
        if KEY not in text or not names_in(patch := json.loads(text)):
            return text
        text = json.dumps(replaced(patch, by), sort_keys=True, ensure_ascii=False)
        return _SPECIAL_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)

    return list(map(rewritten, patches))
