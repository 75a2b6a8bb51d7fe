"""A measurement beside its baseline, and how times are taken."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

HEADER = "| Work | Measured | Baseline | Result | Target | Holds |\n|---|---|---|---|---|---|"

# It returns the seconds that it took.
Trial = Callable[[], float]


@dataclass(frozen=True)
class Result:
    work: str
    measured: str
    baseline: str
    result: str
    target: str
    holds: bool

    @classmethod
    def figure(cls, work: str, measured: str) -> Self:
        return cls(work, measured, "", "", "", holds=True)

    @classmethod
    def at_most(cls, times: float, work: str, own: float, baseline: float) -> Self:
        ratio = own / baseline
        return cls(
            work, _shown(own), _shown(baseline), f"{ratio:.2f}x", f"at most {times:g}x", ratio <= times
        )

    @classmethod
    def faster(cls, times: float, work: str, own: float, baseline: float) -> Self:
        ratio = baseline / own
        return cls(
            work, _shown(own), _shown(baseline), f"{ratio:.0f}x less", f"{times:g}x less", ratio >= times
        )

    @classmethod
    def below(cls, limit: float, work: str, own: float, baseline: float, unit: str = "") -> Self:
        figures = (f"{each:.0f} {unit}".strip() for each in (own, baseline, own - baseline, limit))
        measured, before, growth, most = figures
        return cls(
            work, measured, before, f"{'+' * (own >= baseline)}{growth}", f"at most {most}", own <= limit
        )

    def __str__(self) -> str:
        verdict = "NO" if not self.holds else "yes" if self.target else ""
        cells = self.work, self.measured, self.baseline, self.result, self.target, verdict
        return f"| {' | '.join(cells)} |"


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*trials: Trial, rounds: int = 5) -> list[float]:
    """They take turns, so that whatever else the machine does strikes each alike."""
    seconds = [[trial() for trial in trials] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*seconds, strict=True)]


def _shown(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"
