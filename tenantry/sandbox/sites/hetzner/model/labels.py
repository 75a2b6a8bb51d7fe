"""Checks labels, and matches them against selectors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_NAME = r"[a-zA-Z0-9](?:[\w.-]{0,61}[a-zA-Z0-9])?"
_KEY = rf"(?:[a-zA-Z0-9](?:[\w.-]{{0,251}}[a-zA-Z0-9])?/)?{_NAME}"
_RESERVED_PREFIX = "hetzner.cloud/"
_PRESENCE = re.compile(rf"(!?)\s*({_KEY})", re.ASCII)
_COMPARISON = re.compile(rf"({_KEY})\s*(==|=|!=)\s*((?:{_NAME})?)", re.ASCII)
_MEMBERSHIP = re.compile(rf"({_KEY})\s+(in|notin)\s*\(\s*({_NAME}(?:\s*,\s*{_NAME})*)\s*\)", re.ASCII)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


def checked(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        if not re.fullmatch(_KEY, key, re.ASCII) or key.startswith(_RESERVED_PREFIX):
            raise ValueError(f"{key!r} cannot be a label's key")
        if value and not re.fullmatch(_NAME, value, re.ASCII):
            raise ValueError(f"{value!r} cannot be a label's value")
    return labels


@dataclass(frozen=True)
class _Requirement:
    key: str
    # None asks only for the key.
    values: frozenset[str] | None
    is_negated: bool

    def holds(self, labels: Mapping[str, str]) -> bool:
        is_met = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return is_met != self.is_negated


def _requirement(text: str) -> _Requirement:
    if found := _PRESENCE.fullmatch(text):
        return _Requirement(found[2], None, bool(found[1]))
    if found := _COMPARISON.fullmatch(text) or _MEMBERSHIP.fullmatch(text):
        values = frozenset(each.strip() for each in found[3].split(","))
        return _Requirement(found[1], values, found[2] in ("!=", "notin"))
    raise ValueError(f"{text!r} is not part of a label selector")


def _requirements(selector: str) -> list[_Requirement]:
    return [_requirement(each.strip()) for each in _COMMA_OUTSIDE_BRACKETS.split(selector)]


def checked_selector(selector: str) -> str:
    _requirements(selector)
    return selector


def matches(selector: str, labels: Mapping[str, str]) -> bool:
    return all(each.holds(labels) for each in _requirements(selector))
