"""A set of system extensions, made known to the Image Factory."""

from typing import Self

from clients import factory
from clients.waiting import Progress
from fleet import schematic
from provider.resource import Resource


class Schematic(Resource):
    factory: str
    extensions: list[str]

    @property
    def identifier(self) -> str:
        return schematic.Schematic.of(self.extensions).id

    def create(self, progress: Progress) -> Self:
        factory.register(self.factory, schematic.Schematic.of(self.extensions))
        return self
