"""Finds the values in a patch that reach the node as another text than their author meant."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.checks.written_patches import WrittenPatch
from tenantry.fleet.document import WrittenFraction, WrittenInteger
from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.schema.values import VARIABLE_REFERENCE
from tenantry.fleet.tenant import Tenant

# These hold scripts and manifests, in which something on the node or in the cluster may expand a variable.
_PASSED_ON = (("machine", "files"), ("machine", "pods"), ("cluster", "inlineManifests"), ("configFiles",))
# Talos reads every value under these keys as text.
_MAPS_OF_TEXT = ("nodeLabels", "nodeAnnotations", "sysctls", "sysfs", "env", "variables", "extraArgs")


def misread_values(_tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    for location, value in _scalars_in(patch.content, ()):
        if isinstance(value, str) and (variable := re.search(VARIABLE_REFERENCE, value)):
            message = f"nothing expands ${{{variable[1][:80]}}}, so the node gets this very text; "
            yield patch.finding(location, message + "for a secret, make the whole value {$secret: NAME}")
        elif _is_respelt(value) and _holds_text(location):
            yield patch.finding(location, f"the node gets {json.dumps(value)}; quote this")


def _is_respelt(value: object) -> bool:
    """Says whether JSON, in which a patch goes to Talos, spells a number in another way than the file."""
    return isinstance(value, WrittenInteger | WrittenFraction) and json.dumps(value) != value.text


def _holds_text(location: Location) -> bool:
    return len(location) > 1 and location[-2] in _MAPS_OF_TEXT


def _scalars_in(value: object, at: Location) -> Iterator[tuple[Location, object]]:
    if not isinstance(value, dict | list):
        yield at, value
    elif at not in _PASSED_ON:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _scalars_in(item, (*at, key))
