"""Registers a set of system extensions with the Image Factory."""

from typing import Self

from tenantry.clients.talos import image_factory
from tenantry.clients.waiting import Progress
from tenantry.fleet.plan import schematic
from tenantry.provider.resource import Resource


class RegisteredSchematic(Resource):
    type_token = "tenantry:talos:Schematic"
    factory: str
    extensions: list[str]

    @property
    def identifier(self) -> str:
        return schematic.Schematic.for_extensions(self.extensions).id

    def create(self, progress: Progress) -> Self:
        image_factory.register(self.factory, schematic.Schematic.for_extensions(self.extensions))
        return self
