"""`preview --base`, from the two commits to the comment."""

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
class Check:
    folder: Path
    base: str
    head: str | None
    parallel: int

    def run(self, form: str, comment_on: int | None, *, exit_on_changes: bool) -> NoReturn:
        with run_folders.new() as scratch:
            base = base_of(self.folder, self.base, scratch)
            try:
                made, code = self._report(base, scratch, exit_on_changes)
            except TenantryError as error:  # or the comment would still be the last run's
                made, code = report.of_faults(str(error).splitlines()), exit_codes.of(error)
            redact = Redactor(base.fleet)
            # Faults name the files where the branch has them, not where they were exported to.
            made = _mapped(made, lambda text: redact(text.replace(str(scratch / "branch"), str(self.folder))))
            if form == "json":
                terminal.show_json({"ok": made.ok, "summary": made.summary, **made.data})
            else:
                terminal.show(rendering.as_markdown(made) if form == "markdown" else rendering.as_text(made))
            if comment_on:
                client = forge_of(base.fleet.file.runner.forge)
                client.upsert_comment(comment_on, rendering.as_markdown(made, client.max_comment_length))
        sys.exit(code)

    def _report(self, base: Base, scratch: Path, exit_on_changes: bool) -> tuple[Report, int]:
        proposal, outcomes = proposal_of(base, self.head, scratch), []
        if names := proposal.affected:
            preview = partial(batch.runner_for(proposal.guarded).preview, refresh=False)
            outcomes = batch.run_each(proposal.guarded, names, preview, self.parallel)
        has_changes = exit_on_changes and any([*proposal.destroyed, *(each.changes for each in outcomes)])
        codes = [
            exit_codes.BAD_INPUT * bool(proposal.faults),
            *(exit_codes.of(each.error) for each in outcomes),
        ]
        return report.of(proposal, outcomes), max(codes) or exit_codes.CHANGES_FOUND * has_changes


def _mapped(made: Report, change: Callable[[str], str]) -> Report:
    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(within, value))
        return change(value) if isinstance(value, str) else value

    sections = [replace(each, lines=within(each.lines)) for each in made.sections]
    return replace(made, sections=sections, data=within(made.data))
