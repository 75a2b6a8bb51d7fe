"""What an import changed or left out, each with its place in the manifest."""

from dataclasses import dataclass, replace
from typing import Literal

from tenantry.fleet.document import Document
from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.secret_scanning import redact_secrets

Outcome = Literal["changed", "left out"]


@dataclass(frozen=True)
class Place:
    document: Document
    location: Location = ()

    def inside(self, *steps: str | int) -> "Place":
        return Place(self.document, (*self.location, *steps))

    def fault(self, message: str) -> Finding:
        return self.document.finding(self.location, redact_secrets(message))


@dataclass(frozen=True, order=True)
class Note:
    finding: Finding
    outcome: Outcome

    def __str__(self) -> str:
        return str(replace(self.finding, message=f"{self.outcome}: {self.finding.message}"))

    def as_json(self) -> dict[str, object]:
        return self.finding.as_file_json() | {"outcome": self.outcome}


class Notes:
    """Several clusters may use one pool or role, so it keeps each note once."""

    def __init__(self) -> None:
        self._notes: set[Note] = set()

    def changed(self, place: Place, message: str) -> None:
        self._notes.add(Note(place.fault(message), "changed"))

    def left_out(self, place: Place, reason: str) -> None:
        self._notes.add(Note(place.fault(reason), "left out"))

    def in_order(self) -> list[Note]:
        return sorted(self._notes)
