"""Registers a set of system extensions and kernel arguments with the Image Factory."""

from typing import Self

from pydantic import Field

from tenantry.clients.talos import image_factory
from tenantry.clients.waiting import Progress
from tenantry.fleet.plan.schematic import Schematic
from tenantry.provider.resource import Resource


class RegisteredSchematic(Resource):
    type_token = "tenantry:talos:Schematic"
    factory: str
    extensions: list[str]
    # Stored only if there are any, so that a state without them shows no change.
    kernel_args: list[str] = Field(default_factory=list, exclude_if=lambda value: not value)

    @property
    def schematic(self) -> Schematic:
        return Schematic(tuple(self.extensions), tuple(self.kernel_args))

    @property
    def identifier(self) -> str:
        return self.schematic.id

    def create(self, progress: Progress) -> Self:
        image_factory.register(self.factory, self.schematic)
        return self
