"""A report as text or Markdown. Whatever came from a file is inside a code block, where it can do nothing."""

import re
from collections.abc import Iterable

from tenantry.automation.pull_requests.report import Report, Section
from tenantry.automation.terminal import printable

_CUT = "\n\n*Cut to fit. The job's log has the whole report.*"


def as_text(report: Report) -> str:
    sections = (
        "\n".join([f"{each.heading}:", *(f"  {line}".rstrip() for line in each.lines)])
        for each in report.sections
    )
    return "\n\n".join([report.summary, *sections])


def as_markdown(report: Report, most: int | None = None) -> str:
    """Cut at the end, since the gravest comes first. However a forge counts, bytes are a safe measure."""
    text = f"### Tenantry preview: {report.verdict}\n\n{report.summary}"
    whole = text + "".join(_section(each, each.lines) for each in report.sections)
    if most is None or _size(whole) <= most:
        return whole
    room = most - _size(text + _CUT)
    for section in report.sections:
        if _size(part := _section(section, section.lines)) > room:
            return text + _start_of(section, room) + _CUT
        text, room = text + part, room - _size(part)
    return text


def code_block(lines: Iterable[str]) -> str:
    body = printable("\n".join(lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", body)), default=0))
    return f"{fence}text\n{body}\n{fence}"


def _section(section: Section, lines: Iterable[str]) -> str:
    """A heading holds no text of a file's but a tenant's name, which is letters, digits and hyphens."""
    if section.is_detail:
        return f"\n\n<details><summary>{section.heading}</summary>\n\n{code_block(lines)}\n\n</details>"
    return f"\n\n#### {section.heading}\n\n{code_block(lines)}"


def _start_of(section: Section, room: int) -> str:
    count = len(section.lines)
    while count and _size(part := _section(section, section.lines[:count])) > room:
        count = count * 9 // 10
    return part if count else ""


def _size(text: str) -> int:
    return len(text.encode())
