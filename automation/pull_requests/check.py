"""Runs `preview --base`: compares two commits, previews the affected tenants, and posts the report."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.engine import run_folders
from tenantry.automation.pull_requests import rendering, report
from tenantry.automation.pull_requests.branches import Base, base_of, proposal_of
from tenantry.automation.pull_requests.report import Report
from tenantry.automation.redaction import Redactor
from tenantry.clients.forges import forge_of
from tenantry.fleet.errors import TenantryError


@dataclass(frozen=True)
class PullRequestCheck:
    """Previews what merging `head`, or else the working tree, into `base` would do."""

    folder: Path
    base: str
    head: str | None
    parallel: int

    def run(self, output_format: str, comment_on: int | None, *, exit_on_changes: bool) -> NoReturn:
        """Prints the report, posts it on pull request `comment_on` if that is given, and exits."""
        with run_folders.new() as scratch:
            base = base_of(self.folder, self.base, scratch)
            redact = Redactor(base.fleet)
            try:
                result, code = self._report(base, scratch, exit_on_changes)
            except TenantryError as error:
                # The failure is reported too, or the comment would still show the previous run.
                result, code = report.of_errors(redact(str(error)).splitlines()), exit_codes.of(error)
            # Messages name the files where the branch has them, not where they were exported to.
            result = _map_texts(
                result, lambda text: redact(text.replace(str(scratch / "branch"), str(self.folder)))
            )
            if output_format == "json":
                terminal.show_json({"ok": result.ok, "summary": result.summary, **result.data})
            else:
                terminal.show(
                    rendering.as_markdown(result)
                    if output_format == "markdown"
                    else rendering.as_text(result)
                )
            if comment_on:
                client = forge_of(base.fleet.file.runner.forge)
                client.upsert_comment(comment_on, rendering.as_markdown(result, client.max_comment_length))
        sys.exit(code)

    def _report(self, base: Base, scratch: Path, exit_on_changes: bool) -> tuple[Report, int]:
        proposal, outcomes = proposal_of(base, self.head, scratch), []
        if names := proposal.affected:
            preview = partial(batch.runner_for(proposal.guarded).preview, refresh=False)
            outcomes = batch.run_each(proposal.guarded, names, preview, self.parallel)
        code = max((exit_codes.of(each.error) for each in outcomes), default=exit_codes.OK)
        if proposal.errors:
            code = max(code, exit_codes.BAD_INPUT)
        has_changes = proposal.destroyed or any(each.changes for each in outcomes)
        if code == exit_codes.OK and exit_on_changes and has_changes:
            code = exit_codes.CHANGES_FOUND
        return report.of(proposal, outcomes), code


def _map_texts(result: Report, transform: Callable[[str], str]) -> Report:
    """Returns the report with `transform` applied to every text in its sections and its data."""

    def map_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: map_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(map_value, value))
        return transform(value) if isinstance(value, str) else value

    sections = [replace(each, lines=map_value(each.lines)) for each in result.sections]
    return replace(result, sections=sections, data=map_value(result.data))
