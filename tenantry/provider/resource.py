"""What a resource of ours is: one model whose fields are its inputs and, with defaults, its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from tenantry.clients.waiting import Progress
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.wire import Properties

# The version of every resource's stored properties.
FORMAT = 1


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)


class Resource(Part, ABC):
    # Its Pulumi type. Users' state holds it, so it stays the same when the class moves or is renamed.
    type_token: ClassVar[str]
    # Inputs whose change makes it another object.
    replaced_by: ClassVar[tuple[str, ...]] = ()
    # Inputs that guide an operation, but whose change calls for none.
    advisory: ClassVar[tuple[str, ...]] = ()
    # Outputs that an update leaves as they are, so that a preview can use them.
    steady: ClassVar[tuple[str, ...]] = ()

    format: int = FORMAT

    @classmethod
    def check_new(cls, inputs: Properties) -> None:
        """Raise to refuse a resource that the state lacks. In a preview, some inputs are unknown."""

    def check_change(self, inputs: Properties) -> None:
        """Raise to refuse these inputs for the resource that the state has."""

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        """For a preview: what an update to these inputs would do, in a user's words."""
        return ()

    @classmethod
    def forecast_new(cls, inputs: Properties) -> Iterable[Effect]:
        """For a preview: what its creation would do, in a user's words. Some inputs may be unknown."""
        return ()

    @classmethod
    def previewed(cls, inputs: Properties, before: Self | None) -> Properties:
        """For a preview: the outputs that a create or an update is known to give."""
        return inputs

    def outdated(self, inputs: Properties) -> list[str]:
        """The outputs that call for an update although no input has changed."""
        return []

    @property
    @abstractmethod
    def identifier(self) -> str: ...

    @abstractmethod
    def create(self, progress: Progress) -> Self:
        """Safe to repeat: it adopts what bears the tenant's mark, and refuses anything else."""

    def read(self) -> Self | None:
        """None only when it is proven gone."""
        return self

    def update(self, before: Self, progress: Progress) -> Self:
        return self.create(progress)

    def delete(self, progress: Progress) -> None:
        """Succeeds if it is already gone."""

    def with_fields(self, **outputs: object) -> Self:
        return self.model_copy(update=outputs)
