"""Filters, sorts and pages a list, as its query asks."""

import math
from collections.abc import Iterable

from tenantry.sandbox.sites.hetzner.api.routing import Json, Query
from tenantry.sandbox.sites.hetzner.model import labels
from tenantry.sandbox.sites.hetzner.model.errors import invalid

PAGING = ("page", "per_page")

_USUAL_PAGE, _LARGEST_PAGE = 25, 50
# Each of these parameters keeps the rows whose field of the same name has one of the values given.
_FILTERS = ("name", "status", "type", "architecture", "ip", "bound_to")
_CHOICES = {
    "status": "available creating deleting error initializing migrating off rebuilding running starting "
    "stopping success unavailable unknown",
    "type": "app backup snapshot spread system",
    "architecture": "arm x86",
}
_SORT_KEYS = ("id", "name", "created", "command", "status", "started", "finished")


def page(key: str, rows: Iterable[Json], query: Query) -> Json:
    kept = in_order(_filtered(list(rows), query), query)
    number = _positive(query, "page", 1)
    size = min(_positive(query, "per_page", _USUAL_PAGE), _LARGEST_PAGE)
    last = max(1, math.ceil(len(kept) / size))
    pagination = {
        "page": number,
        "per_page": size,
        "previous_page": number - 1 or None,
        "next_page": number + 1 if number < last else None,
        "last_page": last,
        "total_entries": len(kept),
    }
    return {key: kept[(number - 1) * size : number * size], "meta": {"pagination": pagination}}


def _filtered(rows: list[Json], query: Query) -> list[Json]:
    for name, known in _CHOICES.items():
        for value in set(query.get(name, ())) - set(known.split()):
            raise invalid(name, f"{value} is unknown")
    for name in _FILTERS:
        if name in query:
            rows = [each for each in rows if str(each[name]) in query[name]]
    for selector in filter(None, query.get("label_selector", ())):
        try:
            labels.checked_selector(selector)
        except ValueError as error:
            raise invalid("label_selector", str(error)) from None
        rows = [each for each in rows if labels.matches(selector, each["labels"])]
    return rows


def in_order(rows: list[Json], query: Query) -> list[Json]:
    for order in reversed(query.get("sort", ())):
        key, _, direction = order.partition(":")
        is_known = key in _SORT_KEYS and all(key in each for each in rows)
        if not is_known or direction not in ("", "asc", "desc"):
            raise invalid("sort", f"cannot sort by {order}")
        rows = _sorted_by(rows, key, direction == "desc")
    return rows


def _sorted_by(rows: list[Json], key: str, descending: bool) -> list[Json]:
    return sorted(rows, key=lambda each: (each[key] or "", each["id"]), reverse=descending)


def _positive(query: Query, name: str, default: int) -> int:
    text = query[name][-1] if name in query else str(default)
    if not text.isdecimal() or int(text) < 1:
        raise invalid(name, "must be a positive number")
    return int(text)
