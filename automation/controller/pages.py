"""Renders the read-only pages. They have no script, and every value is escaped."""

import zlib
from collections import Counter
from datetime import datetime
from pathlib import Path

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup

from tenantry.automation.controller.overview import View
from tenantry.fleet.schema.values import format_gibibytes

# The style of each state and outcome. Tenants are listed in this order, so what needs attention comes first.
_TONES = {
    **dict.fromkeys(["Failed", "NotReady", "InvalidFile", "Missing", "Damaged", "failed", "killed"], "bad"),
    **dict.fromkeys(["Held", "Drifted", "Orphaned", "NotFound", "Unknown", "stopped"], "odd"),
    **dict.fromkeys(["Applying", "Destroying", "Waiting", "AwaitingWindow", "Pending", "running"], "busy"),
    **dict.fromkeys(["Ready", "succeeded"], "good"),
    **dict.fromkeys(["Paused", "Destroyed"], "idle"),
}


def fleet(view: View, now: datetime) -> str:
    tenants = sorted(view["tenants"], key=lambda each: [*_TONES, each["state"]].index(each["state"]))
    counts = Counter(each["state"] for each in tenants)
    return _pages.get_template("fleet.html").render(view, tenants=tenants, counts=counts, now=now)


def tenant(view: View, now: datetime) -> str:
    return _pages.get_template("tenant.html").render(view, now=now)


@jinja2.pass_context
def _ago(context: Context, moment: str) -> str:
    seconds = (context["now"] - datetime.fromisoformat(moment)).total_seconds()
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next((each for each in units if abs(seconds) >= 2 * each[0]), (1, "s"))
    return f"{seconds // size:.0f} {unit} ago" if seconds >= 0 else f"in {-seconds // size:.0f} {unit}"


def _coded(text: str) -> Markup:
    """Marks up what is between backticks as code."""
    return Markup("").join(
        Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(text.split("`"))
    )


def _remark(view: View) -> str:
    return next((each["message"] for each in view["conditions"] if each["message"]), "")


_pages = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_pages.filters |= {
    "ago": _ago,
    "coded": _coded,
    "remark": _remark,
    "size": format_gibibytes,
    "tone": lambda word: _TONES.get(word, "idle"),
    "hue": lambda name: zlib.crc32(name.encode()) % 360,
}
