"""Renders a report as text or Markdown. Text from a file is always in a code block, where it is inert."""

import re
from collections.abc import Iterable

from tenantry.automation.pull_requests.report import Report, Section
from tenantry.automation.terminal import printable

_TRUNCATION_NOTICE = "\n\n*Cut to fit. The job's log has the whole report.*"


def as_text(report: Report) -> str:
    sections = (
        "\n".join([f"{each.heading}:", *(f"  {line}".rstrip() for line in each.lines)])
        for each in report.sections
    )
    return "\n\n".join([report.summary, *sections])


def as_markdown(report: Report, max_bytes: int | None = None) -> str:
    """Renders the report in at most `max_bytes`, cut at the end, since the most serious comes first.

    Bytes are a safe measure however a forge counts characters.
    """
    text = f"### Tenantry preview: {report.verdict}\n\n{report.summary}"
    whole = text + "".join(_section(each, each.lines) for each in report.sections)
    if max_bytes is None or _byte_length(whole) <= max_bytes:
        return whole
    room = max_bytes - _byte_length(text + _TRUNCATION_NOTICE)
    for section in report.sections:
        if _byte_length(part := _section(section, section.lines)) > room:
            return text + _truncated_section(section, room) + _TRUNCATION_NOTICE
        text, room = text + part, room - _byte_length(part)
    return text


def code_block(lines: Iterable[str]) -> str:
    """Puts lines in a code block whose fence is longer than any run of backticks in them."""
    body = printable("\n".join(lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", body)), default=0))
    return f"{fence}text\n{body}\n{fence}"


def _section(section: Section, lines: Iterable[str]) -> str:
    """Renders one section.

    The heading needs no escaping: its only text from a file is a tenant's name, which is letters, digits and
    hyphens.
    """
    if section.is_detail:
        return f"\n\n<details><summary>{section.heading}</summary>\n\n{code_block(lines)}\n\n</details>"
    return f"\n\n#### {section.heading}\n\n{code_block(lines)}"


def _truncated_section(section: Section, room: int) -> str:
    """Renders the first lines of a section in at most `room` bytes, or nothing if none fits."""
    count = len(section.lines)
    while count and _byte_length(part := _section(section, section.lines[:count])) > room:
        count = count * 9 // 10
    return part if count else ""


def _byte_length(text: str) -> int:
    return len(text.encode())
