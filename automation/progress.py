"""Shows live progress: a line for each resource, and in a terminal a list of the steps under way."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from tenantry.automation import terminal
from tenantry.automation.engine.events import Change, doing

SIGNS = {"create": "+", "update": "~", "replace": "±", "delete": "-"}

_MOST_DESTRUCTIVE_FIRST = ("delete", "replace", "update", "create")


def most_destructive_first(changes: Iterable[Change]) -> list[Change]:
    """Sorts changes for a preview: by action, and then by resource."""
    return sorted(changes, key=lambda each: (_MOST_DESTRUCTIVE_FIRST.index(each.action), str(each)))


@contextmanager
def live_display() -> Iterator[Progress]:
    """Opens the list of steps under way, which all tenants share. It is disabled outside a terminal."""
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = terminal.messages
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as progress:
        yield progress


class TenantProgress:
    """Shows one tenant's events, each after the tenant's label. `log` gets each line too."""

    def __init__(
        self, display: Progress, label: str, redact: Callable[[str], str], log: Callable[[str], None]
    ) -> None:
        self._display = display
        self._label = label
        self._redact = redact
        self._log = log
        self._tasks: dict[Change, TaskID] = {}

    def began(self, action: str, cause: str) -> None:
        self.note(f"{doing(action)}, because {cause}")

    def started(self, change: Change) -> None:
        step = f"{doing(change.action)} {change}"
        self._tasks[change] = self._display.add_task(f"{self._label} {step}", total=None)
        if self._display.disable:
            self.note(f"  {step}")

    def ended(self, change: Change, seconds: float, *, ok: bool) -> None:
        self._display.remove_task(self._tasks.pop(change))
        outcome = f"{SIGNS[change.action]} {change.action}d" if ok else f"! failed to {change.action}"
        self.note(f"{outcome} {change} ({seconds:.1f} s)")

    def note(self, message: str) -> None:
        self._log(line := self._redact(message))
        terminal.say(f"{self._label} {line}")
