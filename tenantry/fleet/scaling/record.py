"""The node record: which nodes a tenant's scaled pools are to have. It is kept outside Git.

Only a name in `leaving` ever removes a node. So a record that is lost, damaged or behind removes none.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from tenantry.fleet import stored_formats
from tenantry.fleet.errors import InputError

FORMAT = 1


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True, defer_build=True)

    def with_fields(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


class PoolNodes(_Stored):
    # The nodes that the pool is to have, whether or not they are made yet.
    nodes: tuple[str, ...] = ()
    # A name stays here until a run has removed its machine.
    leaving: tuple[str, ...] = ()
    # The site had no room for these, and no run tries again. They stay until they are taken back.
    refused: tuple[str, ...] = ()

    @property
    def target_size(self) -> int:
        """How many nodes were asked for."""
        return len(self.nodes) + len(self.refused)


class NodeRecord(_Stored):
    format: Literal[1] = 1
    pools: dict[str, PoolNodes] = {}

    @classmethod
    def decode(cls, tenant: str, text: str | None) -> Self:
        """Parses a record. A damaged one counts as lost."""
        try:
            return cls.model_validate_json(text or "")
        except ValidationError:
            if stored_formats.is_newer(text, FORMAT):
                raise InputError(
                    f"The node record of {tenant} was written by a newer Tenantry. Upgrade this one."
                ) from None
        return cls()

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True)

    def with_pool(self, name: str, pool: PoolNodes) -> Self:
        return self.with_fields(pools={**self.pools, name: pool})
