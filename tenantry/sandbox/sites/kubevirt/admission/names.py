"""What the rules have in common about names."""

import re
from collections.abc import Iterable, Iterator

from tenantry.sandbox.kubernetes.client import Json


def is_dns_label(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name))


def repeated(items: Iterable[Json]) -> Iterator[tuple[int, int]]:
    """Yields the index of each item whose name an earlier one has, and the index of that one."""
    first: dict[str, int] = {}
    for index, item in enumerate(items):
        if first.setdefault(item["name"], index) != index:
            yield index, first[item["name"]]


def unmatched(field: str, items: Iterable[Json], counterparts: Iterable[Json]) -> Iterator[str]:
    known = {each["name"] for each in counterparts}
    for index, item in enumerate(items):
        if item["name"] not in known:
            yield f"{field}[{index}].name '{item['name']}' not found."
