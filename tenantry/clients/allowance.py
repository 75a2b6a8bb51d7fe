"""Limits how much work one party may cause."""


class Allowance:
    """Is a token bucket: `burst` may be spent at once, and `rate` comes back each second."""

    __slots__ = ("_burst", "_left", "_rate", "_updated")

    def __init__(self, burst: float, rate: float, now: float) -> None:
        self._burst, self._rate, self._left, self._updated = burst, rate, burst, now

    def spend(self, amount: float, now: float) -> bool:
        """Spends the amount and returns True, unless less than that is left."""
        self._left = min(self._burst, self._left + (now - self._updated) * self._rate)
        self._updated = now
        if amount > self._left:
            return False
        self._left -= amount
        return True
