"""Says how a node's config would change, without showing a secret. Nothing here does I/O."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tenantry.automation.importing.configs import Config, secret_locations
from tenantry.fleet.findings import Location

_LONGEST_VALUE = 160
# Any text may stand under these keys, so a secret there need not look like one.
_NEVER_SHOWN = {"files", "env", "environment", "variables", "configFiles", "inlineManifests", "pods"}


class _Setting(NamedTuple):
    value: Any
    is_secret: bool

    def __str__(self) -> str:
        text = "(hidden)" if self.is_secret else json.dumps(self.value, ensure_ascii=False, default=str)
        # A text that is cut short could end in a part of a secret that no mask would then find.
        return text if len(text) <= _LONGEST_VALUE else f"({len(text)} characters)"


def changes(live: Config, wanted: Config, conceal: Callable[[str], str]) -> list[str]:
    """Returns a line for each setting that is added (+), removed (-) or changed (~).

    `conceal` masks the tenant's secrets. What one of those replaces is a secret too.
    """
    before, after = dict(_settings(live)), dict(_settings(wanted))
    lines = []
    for path in sorted({*before, *after}):
        if path not in after:
            lines.append(f"- {path}: {before[path]}")
        elif path not in before:
            lines.append(f"+ {path}: {after[path]}")
        elif before[path].value != after[path].value:
            is_secret = before[path].is_secret or after[path].is_secret
            is_secret |= conceal(text := json.dumps(after[path].value, default=str)) != text
            old, new = (each[path]._replace(is_secret=is_secret) for each in (before, after))
            lines.append(f"~ {path}: {old} -> {new}")
    return list(map(conceal, lines))


def _settings(config: Config) -> Iterator[tuple[str, _Setting]]:
    """Yields each value that is not a mapping, by its path. A list counts as one value."""
    for (kind, name), document in {("", ""): config.main, **config.others}.items():
        secret = secret_locations(document)
        for at, value in _leaves(document, ()):
            if not (kind and at[0] in ("apiVersion", "kind", "name")):
                path = ".".join(filter(None, [f"{kind}[{name}]" if name else kind, *map(str, at)]))
                is_secret = bool({*at} & _NEVER_SHOWN) or any(each[: len(at)] == at for each in secret)
                yield path, _Setting(value, is_secret)


def _leaves(value: Any, at: Location) -> Iterator[tuple[Location, Any]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, (*at, key))
    elif value not in (None, []):
        yield at, value
