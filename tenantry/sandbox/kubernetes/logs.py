"""The last lines that a container wrote."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

_LINES_KEPT = 1000

Lines = deque[tuple[float, str]]


@dataclass
class ContainerLog:
    current: Lines = field(default_factory=lambda: deque(maxlen=_LINES_KEPT))
    # Of the last run that ended.
    previous: Lines = field(default_factory=deque)
    _written: int = 0

    def append(self, line: str) -> None:
        self.current.append((time.time(), line))
        self._written += 1

    def text(self, query: Mapping[str, str]) -> str:
        since = time.time() - float(query.get("sinceSeconds", "inf"))
        run = self.previous if query.get("previous") == "true" else self.current
        lines = [f"{line}\n" for moment, line in run if moment >= since]
        return "".join(lines[max(0, len(lines) - int(query.get("tailLines", len(lines)))) :])

    async def follow(self, query: Mapping[str, str], goes_on: Callable[[], bool]) -> AsyncIterator[str]:
        """Yields what the query asks for, and then what is written for as long as `goes_on` holds."""
        seen, is_last = self._written, not goes_on()
        yield self.text(query)
        while not is_last:
            await asyncio.sleep(0.2)
            news, seen, is_last = self._written - seen, self._written, not goes_on()
            yield self.text({"tailLines": str(news)})
