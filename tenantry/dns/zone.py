"""What holds for every kind of zone: a record without the tenant's mark is never changed or joined."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tenantry.fleet.errors import TenantryError

# The types that say where a name leads.
ADDRESS_TYPES = ("A", "AAAA", "CNAME")


class DnsError(TenantryError):
    code = "dns-unreachable"


class NameTakenError(TenantryError):
    code = "dns-name-taken"


@dataclass(frozen=True)
class Entry:
    """One record of a name, or a mark whose record is gone."""

    type: str
    # Where it leads. Empty if the record is gone.
    value: str
    ttl: int
    # Its owner mark. A stranger's may be any text.
    owner: str = ""
    # What the zone knows it by.
    id: str = ""


class Zone(ABC):
    def own_entries(self, name: str, owner: str) -> list[Entry]:
        return [each for each in self.entries(name) if each.owner == owner]

    def require_free(self, name: str, owner: str) -> list[Entry]:
        """Returns the owner's entries, and refuses a name that has any other."""
        entries = self.entries(name)
        if stranger := next((each for each in entries if each.owner != owner), None):
            shown = f"{stranger.type} {stranger.value or stranger.owner}"
            raise NameTakenError(
                f"{name} has a record that is not this cluster's ({shown}), "
                "so it was left as it is. Delete that record, or choose another name."
            )
        return entries

    def point(self, name: str, address: str, ttl: int, owner: str) -> None:
        """Makes the name lead to the address. It writes nothing if the name does so already."""
        own = self.require_free(name, owner)
        if [(each.value, each.ttl) for each in own] != [(address, ttl)]:
            self.replace(name, own, Entry("A", address, ttl, owner))

    def remove(self, name: str, owner: str) -> None:
        if own := self.own_entries(name, owner):
            self.replace(name, own, None)

    @abstractmethod
    def entries(self, name: str) -> list[Entry]:
        """Reads the name's own records of the ADDRESS_TYPES. A wildcard's do not count."""

    @abstractmethod
    def replace(self, name: str, old: Sequence[Entry], new: Entry | None) -> None:
        """Swaps entries so that a name which stays never goes without a record."""
