"""How a window is written, and when it is open."""

from datetime import UTC, datetime, timedelta

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.windows import may_disrupt, next_opening, parse_window
from tests.support import fleets


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("windows", "now", "start", "end"),
    [
        # 2026-01-05 is a Monday.
        (["Tue 02:00-05:00 Europe/Berlin"], "2026-01-05 12:00", "2026-01-06 01:00", "2026-01-06 04:00"),
        (["Tue 02:00-05:00 Europe/Berlin"], "2026-01-06 03:59", "2026-01-06 01:00", "2026-01-06 04:00"),
        (["Tue 02:00-05:00 Europe/Berlin"], "2026-01-06 04:00", "2026-01-13 01:00", "2026-01-13 04:00"),
        (["Tue 02:00-05:00 Europe/Berlin"], "2026-07-06 12:00", "2026-07-07 00:00", "2026-07-07 03:00"),
        (["Sun 22:00-02:00 UTC"], "2026-01-05 01:00", "2026-01-04 22:00", "2026-01-05 02:00"),
        (["Tue 01:00-02:00 Pacific/Auckland"], "2026-01-05 11:00", "2026-01-05 12:00", "2026-01-05 13:00"),
        (["Fri-Mon 2:00-3:00 UTC"], "2026-01-05 12:00", "2026-01-09 02:00", "2026-01-09 03:00"),
        (
            ["monday, Thurs  02:00 \u2013 03:00 UTC"],
            "2026-01-05 12:00",
            "2026-01-08 02:00",
            "2026-01-08 03:00",
        ),
        (["daily 23:00-24:00 UTC"], "2026-01-05 12:00", "2026-01-05 23:00", "2026-01-06 00:00"),
        (
            ["Sat,Sun 00:00-24:00 UTC", "Fri 22:00-01:00 UTC"],
            "2026-01-05 12:00",
            "2026-01-09 22:00",
            "2026-01-12 00:00",
        ),
        # Berlin's clocks skip 02:00 to 03:00 on 2026-03-29, and repeat it on 2026-10-25.
        (["Sun 02:00-05:00 Europe/Berlin"], "2026-03-28 12:00", "2026-03-29 01:00", "2026-03-29 03:00"),
        (["Sun 02:00-03:00 Europe/Berlin"], "2026-03-22 12:00", "2026-04-05 00:00", "2026-04-05 01:00"),
        (["Sun 00:00-02:30 Europe/Berlin"], "2026-03-28 12:00", "2026-03-28 23:00", "2026-03-29 00:30"),
        (["Sun 02:00-05:00 Europe/Berlin"], "2026-10-24 12:00", "2026-10-25 00:00", "2026-10-25 04:00"),
        (["Sun 00:00-02:30 Europe/Berlin"], "2026-10-24 12:00", "2026-10-24 22:00", "2026-10-25 00:30"),
    ],
)
def test_a_window_opens_by_its_zones_clock(windows, now, start, end):
    parsed = list(map(parse_window, windows))
    opening = next_opening(parsed, utc(now))
    assert (opening.start, opening.end) == (utc(start), utc(end))
    assert may_disrupt(parsed, utc(now)) == (utc(start) <= utc(now))


def test_whole_days_leave_no_gap_when_the_clocks_change():
    always = [parse_window("daily 00:00-24:00 Europe/Berlin")]
    for day in ("2026-03-28", "2026-10-24"):
        assert all(may_disrupt(always, utc(day) + timedelta(minutes=30 * step)) for step in range(96))


def test_a_time_is_shown_in_the_windows_zone():
    opening = next_opening([parse_window("Tue 00:30-05:00 Europe/Berlin")], utc("2026-01-05 12:00"))
    assert opening.shown(opening.start) == "Tue 2026-01-06 00:30 Europe/Berlin"


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ("0 2 * * 2", 'is not a window such as "Tue 02:00-05:00 Europe/Berlin"'),
        ("Tue 02:00-05:00", "has no time zone; add one"),
        ("Tue 02:00-05:00 europe/berln", "did you mean Europe/Berlin?"),
        ("Tue 02:00-05:00 Europe", "is not a time zone"),
        ("Tue 02:00-05:00 ../zone.tab", "is not a time zone"),
        ("Tue 02:00-05:00 localtime", "is not a time zone"),
        ("Tu 02:00-05:00 UTC", "'Tu' is not a day"),
        ("Mon- 02:00-05:00 UTC", "'' is not a day"),
        ("Tue 02:60-05:00 UTC", "02:60 is not a time"),
        ("Tue 02:00-25:00 UTC", "25:00 is not a time"),
        ("Tue 02:00-02:00 UTC", "a whole day is 00:00-24:00"),
        ({"day": "Tue"}, "must be a single value"),
    ],
)
def test_a_mistyped_window_is_refused_by_file_and_line(tmp_path, window, message):
    with pytest.raises(FileError) as refusal:
        load_fleet(fleets.write(tmp_path, runner={"windows": [window]}))
    (finding,) = refusal.value.findings
    assert (finding.file.name, finding.field) == ("fleet.yaml", "runner.windows[0]")
    assert message in finding.message


def test_a_tenants_own_windows_replace_the_fleets(tmp_path):
    own = {"dev": {"windows": []}, "prod": {"windows": "Sat 02:00-05:00 UTC"}, "other": {"heal": False}}
    runner = load_fleet(
        fleets.write(tmp_path, runner={"windows": ["Tue 02:00-05:00 UTC"], "tenants": own})
    ).file.runner
    days = {name: [each.days for each in runner.policy_for(name).windows] for name in own}
    assert days == {"dev": [], "prod": [{5}], "other": [{1}]}
