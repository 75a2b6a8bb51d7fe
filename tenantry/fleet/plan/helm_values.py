"""Gets values past Pulumi's Kubernetes plugin, so that a chart sees what `helm install -f` would show it.

The plugin drops every key whose value is null, also from `valueYamlFiles` and with `allowNullValues`. It
takes a few keys and strings for marks of its own. Such values are therefore *embedded*: they are written into
the defaults of a copy of the chart. All other values are *sent* as the release's input, as they always were.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tenantry.fleet.findings import Location
from tenantry.fleet.schema.add_ons import merged
from tenantry.fleet.secret_references import is_reference

Values = Mapping[str, Any]

# Pulumi reads a mapping with this key as one of its own objects, such as a file of the runner's.
_SIGNATURE_KEY = "4dabf18193072939515e22adb298388d"
# Each of these stands for a value of one type that is not known yet.
_UNKNOWNS = frozenset(
    {
        "030794c1-ac77-496b-92df-f27374a8bd58",
        "04da6b54-80e4-46f7-96ec-b56ff0331ba9",
        "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7",
        "3eeb2bf0-c639-47a8-9e75-3b44932eb421",
        "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2",
        "dd056dcd-154b-4c76-9bd3-c8f88648b5ff",
        "e48ece36-62e2-4504-bad9-02848725956a",
    }
)
# The plugin logs the values by reading their JSON as YAML, and fails if that has one of these.
_UNPRINTABLE = re.compile(r"[\x7f-\x84\x86-\x9f\ufffe\uffff]")
# The plugin finds changes by a strategic merge patch, which obeys these keys, except inside lists.
_DIRECTIVES = ("$patch", "$retainKeys", "$setElementOrder", "$deleteFromPrimitiveList")


class SplitValues(NamedTuple):
    sent: dict[str, Any]
    embedded: dict[str, Any]


def split(values: Values) -> SplitValues:
    """Divides values by the way that they take. A list goes one way, whole."""
    sent, embedded = {}, {}
    for key, value in values.items():
        if _is_embedded(key, value):
            embedded[key] = value
        elif _is_mapping(value):
            sent[key], inner = split(value)
            embedded |= {key: inner} if inner else {}
        else:
            sent[key] = value
    return SplitValues(sent, embedded)


def embedded_places(values: Values, at: Location = ()) -> Iterator[tuple[Location, Any]]:
    """Yields each value that is embedded whole, with its location."""
    for key, value in values.items():
        if _is_embedded(key, value):
            yield (*at, key), value
        elif _is_mapping(value):
            yield from embedded_places(value, (*at, key))


def needs_null_values(sent: Any) -> bool:
    """Says whether the plugin needs `allowNullValues`. Without it, it drops empty lists and null items."""
    if isinstance(sent, Mapping):
        return any(map(needs_null_values, sent.values()))
    return sent is None or (isinstance(sent, list) and (not sent or any(map(needs_null_values, sent))))


def embedded_in(defaults: Values, embedded: Values, subcharts: Collection[str] = ()) -> dict[str, Any]:
    """Returns a chart's defaults with the embedded values in them.

    As in Helm, a null removes the default that it meets, and stays where there is none. Under a subchart's
    name it stays too, and Helm goes on to remove the subchart's own default.
    """
    result = dict(defaults)
    for key, value in embedded.items():
        if value is None and (key in defaults or key in subcharts):
            result.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(defaults.get(key), Mapping):
            result[key] = (merged if key in subcharts else embedded_in)(defaults[key], value)
        else:
            result[key] = value
    return result


def _is_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and not is_reference(value)


def _is_embedded(key: str, value: Any) -> bool:
    if value is None or not _key_survives(key) or key.startswith(_DIRECTIVES):
        return True
    return not _is_mapping(value) and not _survives(value)


def _key_survives(key: str) -> bool:
    return key != _SIGNATURE_KEY and not _UNPRINTABLE.search(key)


def _survives(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(_key_survives(key) and each is not None and _survives(each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return all(map(_survives, value))
    return not isinstance(value, str) or not (value in _UNKNOWNS or _UNPRINTABLE.search(value))
