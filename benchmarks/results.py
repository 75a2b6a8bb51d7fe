"""Times a piece of work, and shows the measurement beside its baseline."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

HEADER = "| Work | Measured | Baseline | Result | Target | Holds |\n|---|---|---|---|---|---|"

# Does the work once, and returns the seconds that it took.
Trial = Callable[[], float]


@dataclass(frozen=True)
class Result:
    """Holds one row of the table: a measurement, its baseline, and whether it meets its target."""

    work: str
    measured: str
    baseline: str
    result: str
    target: str
    holds: bool

    @classmethod
    def figure(cls, work: str, measured: str) -> Self:
        """Returns a row that has no target."""
        return cls(work, measured, "", "", "", holds=True)

    @classmethod
    def at_most(cls, times: float, work: str, own: float, baseline: float) -> Self:
        """Returns a row that holds if the work takes at most `times` the baseline."""
        ratio = own / baseline
        return cls(
            work,
            _format_seconds(own),
            _format_seconds(baseline),
            f"{ratio:.2f}x",
            f"at most {times:g}x",
            ratio <= times,
        )

    @classmethod
    def beside(cls, work: str, own: float, baseline: float) -> Self:
        """Returns a row that has a baseline, and no target."""
        return replace(cls.at_most(math.inf, work, own, baseline), target="")

    @classmethod
    def faster(cls, times: float, work: str, own: float, baseline: float) -> Self:
        """Returns a row that holds if the work is at least `times` faster than the baseline."""
        ratio = baseline / own
        return cls(
            work,
            _format_seconds(own),
            _format_seconds(baseline),
            f"{ratio:.0f}x less",
            f"{times:g}x less",
            ratio >= times,
        )

    @classmethod
    def below(cls, limit: float, work: str, own: float, baseline: float, unit: str = "") -> Self:
        """Returns a row that holds if the measurement does not exceed `limit`."""
        figures = (f"{each:.0f} {unit}".strip() for each in (own, baseline, own - baseline, limit))
        measured, before, growth, most = figures
        sign = "+" if own >= baseline else ""
        return cls(work, measured, before, f"{sign}{growth}", f"at most {most}", own <= limit)

    def __str__(self) -> str:
        verdict = "NO" if not self.holds else "yes" if self.target else ""
        cells = self.work, self.measured, self.baseline, self.result, self.target, verdict
        return f"| {' | '.join(cells)} |"


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*trials: Trial, rounds: int = 5) -> list[float]:
    """Returns each trial's median time. The trials alternate, so that other load affects all alike."""
    seconds = [[trial() for trial in trials] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*seconds, strict=True)]


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"
