"""`preview --base`, from the two commits to the comment."""

import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from automation import batch, exit_codes, run_folders, terminal
from automation.pull_requests import rendering, report
from automation.pull_requests.branches import base_of, proposal_of
from automation.pull_requests.report import Report
from clients.forges import forge_of
from fleet.errors import FileError
from fleet.runner_settings import ForgeSettings


@dataclass(frozen=True)
class Check:
    folder: Path
    base: str
    head: str | None
    parallel: int

    def run(self, form: str, comment_on: int | None, *, exit_on_changes: bool) -> NoReturn:
        with run_folders.new() as scratch:
            made, code, forge = self._report(scratch, exit_on_changes)
            made = _renamed(made, str(scratch / "branch"), str(self.folder))
            if form == "json":
                terminal.show_json({"ok": made.ok, "summary": made.summary, **made.data})
            else:
                terminal.show(rendering.as_markdown(made) if form == "markdown" else rendering.as_text(made))
            if comment_on:
                client = forge_of(forge)
                client.keep_comment(comment_on, rendering.as_markdown(made, client.most_characters))
        sys.exit(code)

    def _report(self, scratch: Path, exit_on_changes: bool) -> tuple[Report, int, ForgeSettings | None]:
        base = base_of(self.folder, self.base, scratch)
        try:
            proposal = proposal_of(base, self.head, scratch)
        except FileError as error:
            return (
                report.of_faults(list(map(str, error.faults))),
                exit_codes.BAD_INPUT,
                base.fleet.file.runner.forge,
            )
        outcomes = []
        if names := proposal.affected:
            runner = batch.runner_for(proposal.guarded)
            outcomes = batch.run_each(
                proposal.guarded, names, partial(runner.preview, refresh=False), self.parallel
            )
        has_changes = exit_on_changes and any(each.changes for each in outcomes)
        codes = [
            exit_codes.BAD_INPUT * bool(proposal.faults),
            *(exit_codes.of(each.error) for each in outcomes),
        ]
        code = max(codes) or exit_codes.CHANGES_FOUND * has_changes
        return report.of(proposal, outcomes), code, base.fleet.file.runner.forge


def _renamed(made: Report, exported: str, folder: str) -> Report:
    """Faults name the files where the branch has them, not where they were exported to."""
    sections = [
        replace(each, lines=[line.replace(exported, folder) for line in each.lines]) for each in made.sections
    ]
    data = json.loads(json.dumps(made.data).replace(json.dumps(exported)[1:-1], json.dumps(folder)[1:-1]))
    return replace(made, sections=sections, data=data)
