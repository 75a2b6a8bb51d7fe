"""What a run would do to a cluster. It travels from the provider as a line of Pulumi's log."""

from typing import NamedTuple, Self

_LABELS = {True: "disruptive: ", False: "planned: "}


class Effect(NamedTuple):
    text: str
    # Whether something is rebooted, replaced or removed.
    disrupts: bool

    @property
    def reboots(self) -> bool:
        return self.disrupts and self.text.startswith("rebooted")

    def __str__(self) -> str:
        return f"{_LABELS[self.disrupts]}{self.text}"

    @classmethod
    def parse(cls, line: str) -> Self | None:
        """Reads an effect back from a log line. Returns None for any other line."""
        for disrupts, label in _LABELS.items():
            if line.startswith(label):
                return cls(line.removeprefix(label), disrupts)
        return None
