"""A smoke test's report, as JSON and as Markdown that fits in a forge's issue.

Every text from a site, a cluster or a program passes through `Report.cleaned`, and is in a code block.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from tenantry.automation.pull_requests.rendering import code_block
from tenantry.automation.smoke_test.procedure import Outcome, Step, StepResult
from tenantry.automation.terminal import counted, printable
from tenantry.clients.post_mortems import NOT_SAVED
from tenantry.fleet.findings import Finding, shortened

# GitHub takes 65,536 characters in an issue.
MAX_CHARACTERS = 60_000
_MAX_SUMMARY_CHARACTERS = 6000
_MAX_ERROR_CHARACTERS = 4000
_CUT = "(Only the end is kept.)"


@dataclass(frozen=True)
class Report:
    started: datetime
    # These two hold no private name, and are shown as they are.
    versions: Mapping[str, str]
    site: Mapping[str, str]
    steps: Sequence[StepResult]
    findings: Sequence[Finding] = ()
    logs: Mapping[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether the tenant was tried to the end, and no step went wrong."""
        return self._has_run and all(each.was_reached for each in self.steps) and not self._wrong

    @property
    def verdict(self) -> str:
        if self._wrong:
            return f"{self._wrong[0].outcome} at {self._wrong[0].step}"
        if not self.ok:
            return "not finished" if self._has_run else "not run"
        not_run = [each for each in self.steps if each.outcome is Outcome.NOT_RUN]
        return f"passed, with {counted(len(not_run), 'step')} not run" if not_run else "passed"

    @property
    def _has_run(self) -> bool:
        return any(each.outcome is Outcome.PASSED for each in self.steps)

    @property
    def _wrong(self) -> list[StepResult]:
        return [each for each in self.steps if each.went_wrong]

    def cleaned(self, clean: Callable[[str], str]) -> "Report":
        """Returns the report with `clean` applied to each text. Only afterwards may one be cut."""
        return replace(
            self,
            steps=[
                replace(each, detail=clean(each.detail), log=[*map(clean, each.log)]) for each in self.steps
            ],
            findings=[
                replace(
                    each, message=clean(each.message), commands=tuple(map(clean, each.commands)), file=None
                )
                for each in self.findings
            ],
            logs={title: clean(text) for title, text in self.logs.items()},
        )

    def as_json(self) -> dict[str, Any]:
        steps = [
            {
                "step": each.step,
                "outcome": each.outcome,
                "seconds": round(each.seconds, 1),
                "detail": each.detail,
                "log": each.log,
            }
            for each in self.steps
        ]
        return {
            "ok": self.ok,
            "verdict": self.verdict,
            "started": self.started.isoformat(timespec="seconds"),
            "versions": self.versions,
            "site": self.site,
            "steps": steps,
            "findings": [each.as_check_json() for each in self.findings],
            "logs": self.logs,
        }

    def step_lines(self) -> list[str]:
        """Returns a line for each step. Of an error, it has only the first line and the first item."""
        width = max(map(len, Step))
        return [
            f"{each.step:<{width}}  {each.outcome:<11}  {_duration(each):>6}  {_gist(each.detail)}"
            for each in self.steps
        ]

    def as_markdown(self) -> str:
        summary = "\n\n".join(self._summary())
        logs = {f"Log of step {each.step}": "\n".join(each.log) for each in self.steps if each.log}
        logs |= _with_unread_folded(self.logs)
        return f"{summary}{_log_sections(logs, MAX_CHARACTERS - len(summary) - 1)}\n"

    def _summary(self) -> Iterator[str]:
        yield f"## Tenantry smoke test: {self.verdict}"
        yield (
            f"Started at {self.started:%Y-%m-%d %H:%M} UTC. Secrets are removed, and names and addresses are "
            "replaced by placeholders such as `[host-1]`."
        )
        yield f"### Steps\n\n{code_block(self.step_lines())}"
        for each in self.steps:
            if each.outcome is Outcome.FAILED:
                error = shortened(printable(each.detail), _MAX_ERROR_CHARACTERS)
                yield f"### The error in {each.step}\n\n{code_block([error])}"
        for heading, facts in (("Versions", self.versions), ("Site", self.site)):
            width = max(map(len, facts), default=0)
            yield f"### {heading}\n\n{code_block(f'{key:<{width}}  {value}' for key, value in facts.items())}"
        if self.findings:
            found = "\n".join(
                "\n    ".join([f"{each.severity:<10}  [{each.code}] {each.message}", *each.commands])
                for each in self.findings
            )
            yield f"### Doctor\n\n{code_block([shortened(printable(found), _MAX_SUMMARY_CHARACTERS)])}"


def readable(logs: Mapping[str, str]) -> dict[str, str]:
    """Returns the logs that could be read."""
    return {title: text for title, text in logs.items() if not text.startswith(NOT_SAVED)}


def _with_unread_folded(logs: Mapping[str, str]) -> dict[str, str]:
    """Puts the logs that could not be read under one title, with a line for each reason."""
    kept = readable(logs)
    unread: dict[str, list[str]] = {}
    for title, text in logs.items():
        if title not in kept:
            unread.setdefault(text.removeprefix(NOT_SAVED), []).append(title)
    if not unread:
        return kept
    reasons = "\n".join(f"{reason} ({'; '.join(titles)})" for reason, titles in unread.items())
    return {**kept, f"{counted(len(logs) - len(kept), 'log')} could not be read": reasons}


def _duration(result: StepResult) -> str:
    return "" if result.outcome is Outcome.NOT_RUN else f"{result.seconds:.0f} s"


def _gist(text: str) -> str:
    heading, *rest = text.split("\n")
    items = [line.removeprefix("  - ") for line in rest if line.startswith("  - ")]
    if not (heading.endswith(":") and items):
        return shortened(heading, 160)
    more = f" (and {len(items) - 1} more)" if len(items) > 1 else ""
    return f"{shortened(heading, 160)} {shortened(items[0], 160)}{more}"


def _log_sections(logs: Mapping[str, str], room: int) -> str:
    """Shares the room among the logs. A short one leaves the rest of its share to the others."""
    sections = {}
    by_length = sorted(logs, key=lambda title: len(logs[title]))
    for index, title in enumerate(by_length):
        sections[title] = _log_section(title, printable(logs[title]), room // (len(logs) - index))
        room -= len(sections[title])
    return "".join(sections[title] for title in logs)


def _log_section(title: str, text: str, room: int) -> str:
    """Returns as much of a log's end as fits. The title holds no text but Tenantry's and a node's name."""
    lines, kept = [text], min(len(text), room)
    while kept:
        section = f"\n\n<details><summary>{title}</summary>\n\n{code_block(lines)}\n\n</details>"
        if len(section) <= room:
            return section
        kept = kept * 9 // 10
        end = text[len(text) - kept :]
        lines = [_CUT, end.partition("\n")[2] or end]
    return ""
