"""The controller's log: one line for each event, as JSON or as text, on stderr."""

import json
import logging
from collections.abc import Callable, MutableMapping
from datetime import UTC, datetime
from typing import Any

from tenantry.automation.engine.events import Change, doing
from tenantry.automation.terminal import printable
from tenantry.clients.request_log import StderrHandler
from tenantry.clients.waiting import WARNING
from tenantry.fleet.secret_scanning import redact_secrets


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(
            {
                "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
                "event": vars(record)["event"],
                "message": record.getMessage(),
                **vars(record)["fields"],
            }
        )


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields, parts = vars(record)["fields"], []
        if subject := fields.get("tenant") or fields.get("site"):
            parts.append(subject)
        if record.levelno != logging.INFO:
            parts.append(record.levelname.lower())
        parts.append(record.getMessage())
        return printable(f"{datetime.fromtimestamp(record.created, UTC):%H:%M:%S} {': '.join(parts)}")


class EventLog(logging.LoggerAdapter[logging.Logger]):
    """Logs named events with their fields, as in `log.info("done", event="run-ended", tenant="acme")`.

    Each message is redacted before any handler sees it.
    """

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__(logger)
        # The follower replaces this with one that knows the fleet's own secrets.
        self.redact: Callable[[str], str] = redact_secrets
        self._last_errors: dict[str, str] = {}

    def process(self, msg: str, kwargs: MutableMapping[str, Any]) -> tuple[str, dict[str, Any]]:
        fields = dict(kwargs)
        return self.redact(msg), {"extra": {"event": fields.pop("event"), "fields": fields}}

    def track_error(self, event: str, error: str, **fields: Any) -> None:
        """Logs the error of a repeated step only when it begins, changes or ends. Empty means no error."""
        key = f"{event} {fields}"
        previous, self._last_errors[key] = self._last_errors.get(key, ""), error
        if error == previous:
            return
        if error:
            self.error(error, event=event, **fields)
        else:
            self.info(f"the {event} error has ended", event=event, **fields)


def log_to_stderr(*, as_json: bool) -> EventLog:
    """Sets up the controller's logger."""
    handler = StderrHandler()
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    logger = logging.getLogger("tenantry.controller")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [handler], False
    return EventLog(logger)


class RunLog:
    """Logs the progress of one tenant's run."""

    def __init__(self, log: EventLog, tenant: str, commit: str) -> None:
        self._log = log
        self._fields: dict[str, Any] = {"tenant": tenant, "commit": commit}

    def began(self, action: str, cause: str) -> None:
        self._log.info(f"{doing(action)}, because {cause}", event="run-began", action=action, **self._fields)

    def started(self, change: Change) -> None:
        self._log.info(f"{doing(change.action)} {change}", event="step-began", **self._fields)

    def ended(self, change: Change, seconds: float, *, ok: bool) -> None:
        fields = {"seconds": round(seconds, 1), **self._fields}
        if ok:
            self._log.info(f"{change.action}d {change}", event="step-ended", **fields)
        else:
            self._log.error(f"failed to {change.action} {change}", event="step-ended", **fields)

    def note(self, message: str) -> None:
        level = logging.WARNING if message.startswith(WARNING) else logging.INFO
        self._log.log(level, message.removeprefix(WARNING), event="note", **self._fields)
