"""How a node is dialled."""

from dataclasses import dataclass
from typing import Self

_VIA = " via "


@dataclass(frozen=True)
class Route:
    """Users' state holds its text, which for a node that is dialled directly is just the address."""

    # The only one of the two that is ever dialled. Nodes behind NAT may share it.
    address: str
    # For a node behind NAT: where the control-plane node that answers passes the call on to. A worker passes
    # nothing on, and answers only for an address that it has itself, or for its host name.
    private_address: str = ""
    # The port of `address` that the site forwards to this node's Talos API, if it is not Talos's own.
    port: int = 0

    def __str__(self) -> str:
        return f"{self.private_address}{_VIA}{self.endpoint}" if self.is_behind_nat else self.endpoint

    @classmethod
    def parse(cls, text: str) -> Self:
        private_address, _, endpoint = text.rpartition(_VIA)
        address, _, port = endpoint.partition(":")
        return cls(address, private_address, int(port or 0))

    @property
    def endpoint(self) -> str:
        """What talosctl takes as `--endpoints`."""
        return f"{self.address}:{self.port}" if self.port else self.address

    @property
    def is_behind_nat(self) -> bool:
        return bool(self.private_address)

    @property
    def node(self) -> str:
        """The address by which Talos knows the node. No other node of its cluster has it."""
        return self.private_address or self.address
