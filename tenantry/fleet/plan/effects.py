"""What a run would do to a cluster. It travels from the provider as a line of Pulumi's log."""

from typing import NamedTuple, Self

_LABELS = {True: "disruptive: ", False: "planned: "}


class Effect(NamedTuple):
    text: str
    # Whether something is rebooted, replaced or removed.
    disrupts: bool

    def __str__(self) -> str:
        return f"{_LABELS[self.disrupts]}{self.text}"

    @classmethod
    def parse(cls, line: str) -> Self | None:
        return next(
            (
                cls(line.removeprefix(label), kind)
                for kind, label in _LABELS.items()
                if line.startswith(label)
            ),
            None,
        )
