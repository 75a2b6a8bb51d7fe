"""Lays one document over another, and remembers which of the two each field came from.

The rule is in docs/profiles.md. Within Helm values it is Helm's own, where a null is a value like any other.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from tenantry.fleet.document import Document
from tenantry.fleet.findings import MAX_PER_FILE, Location, Severity
from tenantry.fleet.secret_references import is_reference


def merge_settings(base: Document, over: Document) -> Document:
    """Merges a tenant's file, or a profile, into the profiles before it. It warns of nulls in `over`."""
    return _Merge(base, over).document(is_helm=False)


def merge_values(base: Document, over: Document) -> Document:
    """Merges Helm values, as a second `--values` file does."""
    return _Merge(base, over).document(is_helm=True)


@dataclass
class _Merge:
    base: Document
    over: Document
    origins: dict[Location, tuple[Document, Location]] = field(default_factory=dict)
    idle_nulls: list[Location] = field(default_factory=list)

    def document(self, *, is_helm: bool) -> Document:
        self.origins[()] = self.over, ()
        data = self._value(self.base.data, self.over.data, (), is_helm)
        warnings = tuple(
            replace(self.over.finding(at, _idle_null_problem(at)), severity=Severity.WARNING)
            for at in self.idle_nulls[:MAX_PER_FILE]
        )
        return Document(self.over.file, data, self.over.lines, origins=self.origins, warnings=warnings)

    def _value(self, base: Any, over: Any, at: Location, is_helm: bool) -> Any:
        if _is_mapping(over):
            return self._mapping(base if _is_mapping(base) else {}, over, at, is_helm or _holds_values(at))
        if not is_helm and _adds_up(at) and isinstance(base, list) and isinstance(over, list):
            sources = [(self.base, n) for n in range(len(base))] + [(self.over, n) for n in range(len(over))]
            for index, (document, written_index) in enumerate(sources):
                self.origins[(*at, index)] = document, (*at, written_index)
            return [*base, *over]
        return over

    def _mapping(
        self, base: dict[str, Any], over: dict[str, Any], at: Location, is_helm: bool
    ) -> dict[str, Any]:
        merged, inherited = dict(base), base.keys() - over.keys()
        for key, value in over.items():
            if value is not None or is_helm:
                merged[key] = self._value(base.get(key), value, (*at, key), is_helm)
            elif (*at, key) not in self.over.blanks:
                merged.pop(key, None)
                if key not in base:
                    self.idle_nulls.append((*at, key))
            elif key in base:
                # Commenting out the last line under a pool must not delete its nodes.
                inherited.add(key)
            else:
                merged[key] = None
        self.origins.update({(*at, key): (self.base, (*at, key)) for key in inherited})
        return merged


def _idle_null_problem(location: Location) -> str:
    if location[:-1] == ("pools",):
        return (
            "with `extends`, null means no such pool; remove this, or write {} for a pool with the defaults"
        )
    return "no profile sets this, so the null removes nothing; remove it"


def _is_mapping(value: Any) -> bool:
    return isinstance(value, dict) and not is_reference(value)


def _holds_values(location: Location) -> bool:
    match location:
        case ("cilium" | "metallb", "values") | ("addOns", _, "values"):
            return True
    return False


def _adds_up(location: Location) -> bool:
    match location:
        case ("patches",) | ("controlPlane", "patches") | ("pools", _, "patches"):
            return True
    return location in (("access", "admins"), ("access", "viewers"))
