"""Live progress: a line for each resource, and in a terminal a list of what is under way."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from tenantry.automation import terminal
from tenantry.automation.engine.events import Change, doing

SIGNS = {"create": "+", "update": "~", "replace": "±", "delete": "-"}


@contextmanager
def board() -> Iterator[Progress]:
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = terminal.messages
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as progress:
        yield progress


class TenantProgress:
    def __init__(self, shared: Progress, label: str) -> None:
        self._board = shared
        self._label = label
        self._tasks: dict[Change, TaskID] = {}

    def began(self, action: str, cause: str) -> None:
        self.note(f"{doing(action)}, because {cause}")

    def started(self, change: Change) -> None:
        step = f"{doing(change.action)} {change}"
        self._tasks[change] = self._board.add_task(f"{self._label} {step}", total=None)
        if self._board.disable:
            self.note(f"  {step}")

    def ended(self, change: Change, seconds: float, *, ok: bool) -> None:
        self._board.remove_task(self._tasks.pop(change))
        outcome = f"{SIGNS[change.action]} {change.action}d" if ok else f"! failed to {change.action}"
        self.note(f"{outcome} {change} ({seconds:.1f} s)")

    def note(self, message: str) -> None:
        terminal.say(f"{self._label} {message}")
