"""Maintenance windows, such as "Tue 02:00-05:00 Europe/Berlin", and when they are open."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import PlainValidator

from tenantry.fleet.findings import quoted
from tenantry.fleet.schema.values import source_text

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = timedelta(days=1)
_LONGEST_TEXT = 200
_FORM = re.compile(
    r"(?P<days>[A-Za-z][-, A-Za-z]*?) (?P<start>\d\d?:\d\d) ?- ?(?P<end>\d\d?:\d\d)(?: (?P<zone>\S+))?",
    re.ASCII,
)
# A weekly window that daylight saving skips once still opens within this many days.
_DAYS_AHEAD = 16


@dataclass(frozen=True)
class Opening:
    """One unbroken period in which a window is open. Both ends are in UTC."""

    start: datetime
    end: datetime
    # The zone in which its times are shown.
    zone: ZoneInfo

    def shown(self, moment: datetime) -> str:
        local = moment.astimezone(self.zone)
        return f"{_DAYS[local.weekday()][:3].title()} {local:%Y-%m-%d %H:%M} {self.zone.key}"


@dataclass(frozen=True)
class Window:
    # The days on which it opens. Monday is 0.
    days: frozenset[int]
    # Both are readings of the zone's clock, counted from the midnight before it opens.
    start: timedelta
    end: timedelta
    zone: ZoneInfo

    def openings_around(self, moment: datetime) -> Iterator[Opening]:
        today = moment.astimezone(self.zone).date()
        for day in (today + _DAY * offset for offset in range(-1, _DAYS_AHEAD)):
            if day.weekday() in self.days:
                # If daylight saving skips or repeats its end, the window closes at the earlier moment.
                start = self._moment(day, self.start, fold=0)
                end = min(self._moment(day, self.end, fold) for fold in (0, 1))
                if start < end:
                    yield Opening(start, end, self.zone)

    def _moment(self, day: date, reading: timedelta, fold: int) -> datetime:
        return (datetime.combine(day, time()) + reading).replace(tzinfo=self.zone, fold=fold).astimezone(UTC)


def next_opening(windows: Sequence[Window], now: datetime) -> Opening | None:
    """Returns the opening that has `now` in it, or else the next. Windows that touch count as one."""
    openings = (each for window in windows for each in window.openings_around(now) if each.end > now)
    found = None
    for each in sorted(openings, key=lambda each: each.start):
        if found is None:
            found = each
        elif each.start <= found.end:
            found = Opening(found.start, max(found.end, each.end), found.zone)
    return found


def may_disrupt(windows: Sequence[Window], now: datetime) -> bool:
    """Says whether a node may be rebooted now: one of the windows is open, or there are none."""
    opening = next_opening(windows, now)
    return opening is None or opening.start <= now


def parse_window(value: Any) -> Window:
    # Text that was pasted from a document often has an en dash.
    text = " ".join(source_text(value).replace("\u2013", "-").split())
    if len(text) > _LONGEST_TEXT or not (found := _FORM.fullmatch(text)):
        raise ValueError(f'{quoted(text)} is not a window such as "Tue 02:00-05:00 Europe/Berlin"')
    if not found["zone"]:
        raise ValueError(f"{quoted(text)} has no time zone; add one, such as UTC or Europe/Berlin")
    start, end = _reading(found["start"]), _reading(found["end"])
    if start in (end, _DAY):
        raise ValueError(f"{quoted(text)} starts at 24:00, or as it ends; a whole day is 00:00-24:00")
    return Window(_days(found["days"]), start, end if start < end else end + _DAY, _zone(found["zone"]))


def _reading(text: str) -> timedelta:
    hours, minutes = map(int, text.split(":"))
    reading = timedelta(hours=hours, minutes=minutes)
    if minutes > 59 or reading > _DAY:
        raise ValueError(f"{text} is not a time from 00:00 to 24:00")
    return reading


def _days(text: str) -> frozenset[int]:
    if text.lower() == "daily":
        return frozenset(range(7))
    days: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        begin, end = _day(first), _day(last if dash else first)
        days |= {(begin + step) % 7 for step in range((end - begin) % 7 + 1)}
    return frozenset(days)


def _day(text: str) -> int:
    name = text.strip().lower()
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError(f'{quoted(text.strip())} is not a day; write "Tue", "Mon-Fri", "Sat,Sun" or "daily"')


def _zone(name: str) -> ZoneInfo:
    # `localtime` would be whatever zone the runner's machine has.
    if name != "localtime":
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name)
    known = {each.lower(): each for each in sorted(available_timezones() - {"localtime"})}
    close = difflib.get_close_matches(name.lower(), known, 1, 0.8)
    remedy = f"did you mean {known[close[0]]}?" if close else "use one such as UTC or Europe/Berlin"
    raise ValueError(f"{quoted(name)} is not a time zone; {remedy}")


WrittenWindow = Annotated[Window, PlainValidator(parse_window, json_schema_input_type=str)]
