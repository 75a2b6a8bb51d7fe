"""The base of the frozen models of which the controller keeps several for each tenant."""

from pydantic import BaseModel, ConfigDict

_NO_FIELDS: set[str] = set()


class CompactModel(BaseModel):
    """Forgets which fields were given. That set is larger than the rest of a small model."""

    model_config = ConfigDict(frozen=True)

    def model_post_init(self, _: object, /) -> None:
        # Sharing it is safe: a frozen model never adds to it, and a copy gets a set of its own.
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)
