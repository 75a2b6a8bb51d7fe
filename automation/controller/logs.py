"""The controller's log: one line for each event, as JSON or as text, on stderr."""

import json
import sys
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from tenantry.automation.engine.events import Change, doing
from tenantry.automation.terminal import printable
from tenantry.clients.waiting import WARNING
from tenantry.fleet.secret_scanning import redact_secrets


class Log:
    def __init__(self, *, as_json: bool) -> None:
        self.redact: Callable[[str], str] = redact_secrets
        self._as_json = as_json
        self._lock = threading.Lock()
        self._troubles: dict[str, str] = {}

    def __call__(self, event: str, message: str, level: str = "info", **fields: object) -> None:
        moment, message = datetime.now(UTC).isoformat(timespec="milliseconds"), self.redact(message)
        if self._as_json:
            line = json.dumps({"time": moment, "level": level, "event": event, "message": message, **fields})
        else:
            labels = filter(None, [fields.get("tenant") or fields.get("site"), level != "info" and level])
            line = printable(f"{moment[11:19]} {': '.join(map(str, [*labels, message]))}")
        with self._lock:
            print(line, file=sys.stderr, flush=True)

    def trouble(self, event: str, message: str, **fields: str) -> None:
        """For what is tried again and again: said when it begins, changes and, with no message, ends."""
        key = f"{event} {fields}"
        before, self._troubles[key] = self._troubles.get(key, ""), message
        if message != before:
            self(event, message or f"the {event} error has ended", "error" if message else "info", **fields)


class TenantLog:
    """A run's progress."""

    def __init__(self, log: Log, tenant: str, commit: str) -> None:
        self._log, self._fields = log, {"tenant": tenant, "commit": commit}

    def began(self, action: str, cause: str) -> None:
        self._log(
            "run-began",
            f"{doing(action)}, because {cause}",
            "info",
            action=action,
            **self._fields,
        )

    def started(self, change: Change) -> None:
        self._log("step-began", f"{doing(change.action)} {change}", "info", **self._fields)

    def ended(self, change: Change, seconds: float, *, ok: bool) -> None:
        outcome, level = (f"{change.action}d", "info") if ok else (f"failed to {change.action}", "error")
        self._log("step-ended", f"{outcome} {change}", level, seconds=round(seconds, 1), **self._fields)

    def note(self, message: str) -> None:
        level = "warning" if message.startswith(WARNING) else "info"
        self._log("note", message.removeprefix(WARNING), level, **self._fields)
